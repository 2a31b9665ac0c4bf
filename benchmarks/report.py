"""Results as text: a line for the terminal, and tables for the docs."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.peers import OURS

DOCS = Path(__file__).parent.parent / "docs"
SSE_TOLERANCE = 0.01


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The first column is a name, and the others are aligned as numbers."""
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, rule, *rows))


def write_between_markers(page: Path, name: str, markdown: str) -> None:
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise SystemExit(f"{page} has no place for the table. Add {opening} and {closing}.")
    page.write_text(f"{before}{opening}\n{markdown}\n{closing}{after}", encoding="utf-8")


def of_peers(figures: Mapping[str, float]) -> dict[str, float]:
    return {name: figure for name, figure in figures.items() if name != OURS.name}


def speedup(result: Mapping[str, Any]) -> float:
    """The fastest peer's time over ours."""
    return min(of_peers(result["seconds"]).values()) / result["seconds"][OURS.name]


def sse_gaps(result: Mapping[str, Any]) -> dict[str, float]:
    """How far our SSE lies above each peer's, as a share of it."""
    ours = result["sse"][OURS.name]
    return {peer: ours / theirs - 1 for peer, theirs in of_peers(result["sse"]).items()}


def speed_line(result: Mapping[str, Any]) -> str:
    times = "  ".join(f"{name} {time:<8.3g}" for name, time in result["seconds"].items())
    if not of_peers(result["seconds"]):
        return f"{times}  SSE {result['sse'][OURS.name]:.9g}"
    return f"{speedup(result):5.1f}×  {times}  SSE {_gap_range(result)}"


def speed_table(results: Mapping[str, Mapping[str, Any]]) -> str:
    """Each case's times and speed-up, and their summary."""
    names = list(dict.fromkeys(name for result in results.values() for name in result["seconds"]))
    rows = [
        [
            case,
            *(
                f"{seconds:.3g}" if seconds else "-"
                for seconds in map(result["seconds"].get, names)
            ),
            f"**{speedup(result):.1f}×**",
            _gap_range(result),
        ]
        for case, result in results.items()
    ]
    header = ["workload", *(f"{name} (s)" for name in names), "speed-up", "our SSE against theirs"]
    return f"{markdown_table(header, rows)}\n\n{speed_summary(results)}"


def speed_summary(results: Mapping[str, Mapping[str, Any]]) -> str:
    ratios = {case: speedup(result) for case, result in results.items()}
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"Against the fastest peer of each: geometric mean **{geometric_mean(ratios.values()):.1f}×"
        f"**, worst {ratios[worst]:.2f}× ({worst})."
    )


def _gap_range(result: Mapping[str, Any]) -> str:
    gaps = sse_gaps(result).values()
    ends = (f"{round(gap, 4) + 0.0:+.2%}" for gap in (min(gaps), max(gaps)))
    return " to ".join(dict.fromkeys(ends))
