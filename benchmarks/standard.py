"""What the races over the real workloads share."""

from collections.abc import Callable

from benchmarks.report import SSE_TOLERANCE, speed_line, speed_table, sse_gaps
from benchmarks.session import Result, Session
from benchmarks.workloads import WORKLOADS, Workload


def race_workloads(
    session: Session, table: str, measure: Callable[[Workload], Result], same_start: bool = True
) -> None:
    """Measure and publish a table of speeds. From the same start, all SSEs must agree."""
    results = session.measure(table, WORKLOADS, measure, speed_line)
    if not results or session.options.ours:
        return
    session.publish(table, speed_table(results))
    for name, result in results.items():
        gap = max(abs(gap) if same_start else gap for gap in sse_gaps(result))
        session.check(gap <= SSE_TOLERANCE, f"{name}: our SSE is {gap:.1%} from a peer's")
