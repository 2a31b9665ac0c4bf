"""Runs of Lloyd's algorithm that note where they are, and go on from such a note."""

from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from numpy.random import RandomState
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Array, Partition, Rows, Totals
from kmeans_accel.driver.lloyd import Fit, Iteration, Observer, Stopping, best_of, lloyd
from kmeans_accel.driver.moves import Layout, Moves

# The next note is due when the work since the last has taken this many times as long as that note.
_WORK_PER_NOTE = 20


class Mark(NamedTuple):
    """A run, just before one of its iterations. So even an ended run has one left to repeat."""

    centers: NDArray[Any]
    previous: NDArray[Any] | None
    """The centres of the iteration before, from which moved rows are counted."""
    history: list[Iteration]


class Progress(NamedTuple):
    run: int
    current: Mark
    best: Mark | None
    """The end of the best earlier run."""
    random_state: Any
    """The generator's state once this run was seeded."""
    layouts: Sequence[Layout] = ()
    """What each move of refining has led to."""
    moves_state: Any = None
    """The state of refining's generator after those."""


class Journal(Protocol):
    def read(self) -> Progress | None: ...

    def write(self, progress: Progress) -> None: ...


class Resumable:
    """The outcome is that of `best_run`, however often the work was cut off."""

    def __init__(
        self, rows: Rows, stopping: Stopping, journal: Journal, observe: Observer | None
    ) -> None:
        self._rows, self._stopping, self._journal, self._observe = rows, stopping, journal, observe
        self._due = 0.0

    def best_run(
        self, starts: Callable[[int], Iterator[Array]], count: int, random_state: RandomState
    ) -> Fit:
        """`starts` yields so many starting centres, drawn with `random_state`."""
        best = best_mark = None
        saved = self._journal.read()
        if saved:
            random_state.set_state(saved.random_state)
            best_mark = saved.best
            best = best_mark and self._run(best_mark, None)[0]
        fresh = starts(count - (saved.run + 1 if saved else 0))
        for run in range(saved.run if saved else 0, count):
            if saved and run == saved.run:
                progress = saved
            else:
                start = Mark(self._rows.to_host(next(fresh)), None, [])
                progress = Progress(run, start, best_mark, random_state.get_state(legacy=False))
                self._note(progress)
            fit, end = self._run(progress.current, progress)
            self._note(progress._replace(current=end))
            if best is None or best_of([best, fit]) is fit:
                best, best_mark = fit, end
        assert best is not None
        return best

    def moves(self, rows: Rows, random_state: RandomState) -> Moves:
        """For refining the best run."""
        ended = self._noted
        if ended.layouts:
            random_state.set_state(ended.moves_state)

        def note(layouts: Sequence[Layout]) -> None:
            if perf_counter() >= self._due:
                state = random_state.get_state(legacy=False)
                self._note(ended._replace(layouts=layouts, moves_state=state))

        return _NotedMoves(rows, random_state, ended.layouts, note)

    def _run(self, mark: Mark, progress: Progress | None) -> tuple[Fit, Mark]:
        """The fit, and the mark before its last iteration. With no `progress`, a silent repeat."""
        rows, history = self._rows, list(mark.history)
        partition: Any = _Watched(rows.partition(len(mark.centers)))
        if mark.previous is not None:
            partition.assign(mark.previous)

        def observe(iteration: Iteration) -> None:
            nonlocal mark
            previous = None if partition.previous is None else rows.to_host(partition.previous)
            mark = Mark(rows.to_host(partition.centers), previous, history.copy())
            history.append(iteration)
            if progress and perf_counter() >= self._due:
                self._note(progress._replace(current=mark))
            if progress and self._observe:
                self._observe(iteration)

        stopping = self._stopping._replace(max_iter=self._stopping.max_iter - len(history))
        fit = lloyd(rows, partition, mark.centers, stopping, observe)
        return fit._replace(history=history), mark

    def _note(self, progress: Progress) -> None:
        started = perf_counter()
        self._journal.write(progress)
        self._noted = progress
        self._due = perf_counter() + _WORK_PER_NOTE * (perf_counter() - started)


class _NotedMoves(Moves):
    """A search asks for the same moves again, so the first answers are the layouts on record."""

    def __init__(
        self,
        rows: Rows,
        random_state: RandomState,
        layouts: Sequence[Layout],
        note: Callable[[Sequence[Layout]], None],
    ) -> None:
        super().__init__(rows, random_state)
        self._layouts, self._on_record, self._note = list(layouts), iter(layouts), note

    def settle(self, centers: NDArray[Any], changed: int, sse: float = float("inf")) -> Layout:
        if not (layout := next(self._on_record, None)):
            layout = super().settle(centers, changed, sse)
            self._layouts.append(layout)
        return layout

    def grow(self, layout: Layout, count: int, shaken: bool = False) -> Layout:
        if recorded := next(self._on_record, None):
            return recorded
        # Only here can the search go on from a note: shrinking reads the last move's partition.
        self._note(self._layouts)
        return super().grow(layout, count, shaken)

    def shrink(self, layout: Layout, count: int, shaken: bool = False) -> Layout:
        return next(self._on_record, None) or super().shrink(layout, count, shaken)


class _Watched:
    """A partition that remembers its last two sets of centres."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self.centers: Array = None
        self.previous: Array = None

    def assign(self, centers: Array) -> Totals:
        self.previous, self.centers = self.centers, centers
        return self._partition.assign(centers)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._partition, name)
