"""The progress bar that `verbose` shows."""

from collections.abc import Iterator
from contextlib import contextmanager

from kmeans_accel.driver.lloyd import Iteration, Observer


@contextmanager
def progress_bar(shown: bool) -> Iterator[Observer | None]:
    """An observer of iterations that draws on standard error. No total is known in advance."""
    if not shown:
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = "k-means", BarColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task("seeding", total=None)
        state = progress.tasks[0]

        def observe(iteration: Iteration) -> None:
            status = (
                f"iteration {state.completed + 1:.0f}: "
                f"{iteration.moved:,} rows moved, shift {iteration.shift:.3g}"
            )
            progress.update(task, advance=1, description=status)

        yield observe
        progress.update(task, total=state.completed)
