"""How near one full pass comes to the machine's measured limits."""

from functools import partial

from benchmarks.peers import OURS
from benchmarks.races.iterations import ITERATIONS
from benchmarks.report import markdown_table
from benchmarks.session import Result, Session
from benchmarks.timing import best_time
from benchmarks.workloads import WORKLOADS, Workload, random_start


def run(session: Session) -> None:
    from benchmarks.peaks import measure_peaks

    peaks = measure_peaks()
    rates = (
        f"The limits: {peaks.read_bytes / 1e9:.0f} GB/s read from memory, "
        f"{peaks.float32_operations / 1e9:,.0f} Gop/s in float32"
        + (f", {peaks.int8_operations / 1e9:,.0f} Gop/s in int8." if peaks.int8_operations else ".")
    )
    print(rates)

    def measure(workload: Workload) -> Result:
        X = session.load(workload)
        centers = OURS.iterate(X, random_start(X, workload.k), ITERATIONS).centers
        predict = partial(OURS.predictor(centers), X)
        predict()
        seconds = best_time(predict, budget=1)[0]
        operations = 2 * X.size * workload.k
        # Each row is read, and its 4-byte label written.
        needs = X.nbytes + 4 * len(X), operations, operations
        shares = [peak and need / peak / seconds for need, peak in zip(needs, peaks, strict=True)]
        return {"seconds": seconds, "shares": shares}

    results = session.measure("roofline", WORKLOADS, measure, lambda each: "  ".join(_cells(each)))
    header = ["workload", "pass (s)", "of bandwidth", "of float32 peak", "of int8 peak"]
    rows = ([name, *_cells(result)] for name, result in results.items())
    session.publish("roofline", f"{markdown_table(header, rows)}\n\n{rates}")


def _cells(result: Result) -> list[str]:
    shares = (f"{share:.0%}" if share else "–" for share in result["shares"])
    return [f"{result['seconds']:.3g}", *shares]
