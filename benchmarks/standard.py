"""The races in which every contestant starts from the same centres, on the real workloads."""

from collections.abc import Callable

from benchmarks.report import SSE_TOLERANCE, speed_line, speed_table, sse_gaps
from benchmarks.session import Result, Session
from benchmarks.workloads import WORKLOADS, Workload


def race_workloads(session: Session, table: str, measure: Callable[[Workload], Result]) -> None:
    """Measure and publish a table of speeds, and check that the contestants did the same job.

    In float32 one peer's mislabelled rows can take it far from all the others. That is named under
    the table. The run fails unless most peers agree with us.
    """
    results = session.measure(table, WORKLOADS, measure, speed_line)
    if not results or session.options.ours:
        return
    notes = []
    for name, result in results.items():
        gaps = sse_gaps(result)
        apart = [peer for peer, gap in gaps.items() if not abs(gap) <= SSE_TOLERANCE]
        notes += [f"{peer} on {name}" for peer in apart]
        session.check(2 * len(apart) < len(gaps), f"{name}: SSE differs from {', '.join(apart)}")
    note = f"SSE more than {SSE_TOLERANCE:.0%} from ours: {', '.join(notes) or 'none'}."
    session.publish(table, f"{speed_table(results)} {note}")
