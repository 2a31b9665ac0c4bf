"""The wide path: which form of the screen to use, and how many bounds to keep."""

import numpy as np

from kmeans_accel.backends.cpu.chip import MULTIPLIES_BYTES
from kmeans_accel.backends.cpu.drifts import Drifts
from kmeans_accel.backends.cpu.frame import WILD, Frame
from kmeans_accel.backends.cpu.native import I32, aligned, padded, pieces
from kmeans_accel.backends.cpu.path import Assigner, Nearness, gain_bounds, memory_allowance
from kmeans_accel.backends.cpu.products import PANEL
from kmeans_accel.backends.cpu.source import Source
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.cpu.wide.assign import assign_block
from kmeans_accel.backends.cpu.wide.decide import decide_block
from kmeans_accel.backends.cpu.wide.few import FewAssigner, are_few
from kmeans_accel.backends.cpu.wide.grouping import neighbourly_order
from kmeans_accel.backends.cpu.wide.job import NOTE, WideJob
from kmeans_accel.backends.cpu.wide.propose import ProposalJob, propose_block
from kmeans_accel.backends.cpu.wide.screen import (
    LIST,
    Screen,
    new_panels,
    new_screen,
    pack_centers,
    pack_rows,
)
from kmeans_accel.backends.cpu.wide.words import FACTS
from kmeans_accel.backends.protocol import Floats, Job

# With more columns a sum of byte products could overflow int32.
_MOST_QUANTISED_COLUMNS = 2**31 // 127**2
# Blocks in which a first pass counts survivors before it trusts int8 with the rest.
_TRIAL_BLOCKS = 4


class WidePath:
    def __init__(self, team: Team, source: Source, frame: Frame, job: Job) -> None:
        self.team, self.source, self.frame, self.fitting = team, source, frame, job.fitting
        self._wild = np.zeros(1, np.int64)
        self._floats = new_screen(source, frame, False, self._wild)
        self._few = not job.fitting and are_few(source.d, job.n_clusters)
        quantised = MULTIPLIES_BYTES and not self._few and source.d <= _MOST_QUANTISED_COLUMNS
        self.screen = new_screen(source, frame, True, self._wild) if quantised else self._floats
        self.allowance = memory_allowance(source, job)
        """What is left for bounds."""
        if job.fitting:
            copy = source.n * (padded(source.d, 4) + 4 * FACTS + 4)
            keeps = job.memory is None or copy <= self.allowance
            self.allowance -= copy * keeps
            pack_rows(team, self.screen, keep=quantised and keeps)
        self._proposal = ProposalJob(screen=self.screen)

    @property
    def largest_cell(self) -> float:
        return np.inf if self._wild[0] else self.frame.reach

    def suited_screen(self, screen: Screen, pairs: int, rows: int, distances: int) -> Screen:
        """float32, if the distances that int8 left cost more than it saved on the pairs."""
        d = self.source.d
        saved = pairs * 0.75 * d + rows * d / 2
        return self._floats if distances * (40 + d / 3) > saved else screen

    def assigner(self, labels: I32, k: int) -> Assigner:
        if self._few:
            return FewAssigner(self.team, self.screen, labels, k)
        return _WideAssigner(self, labels, k)

    def nearness(self) -> Nearness:
        return Nearness(order=None, scale=self.frame.scale)

    def propose(self, nearness: Nearness) -> tuple[Floats, Floats]:
        job, screen, count = self._proposal, self._proposal.screen, nearness.candidates.n
        blocks = pieces(self.source.n, screen.block_rows)
        if job.nearness is not nearness or job.panels.slots != count:
            job.nearness = nearness
            job.panels = new_panels(screen, np.arange(count, dtype=np.int32))
            job.gains = np.empty((blocks, 2, count))
        pack_centers(self.team, job.panels, nearness.candidates)
        cost = screen.block_rows * job.panels.count * (15 + screen.packing.depth)
        self.team.run(propose_block, job, blocks, cost, screen.block_size + 4 * LIST * PANEL)
        gains = np.add.reduce(job.gains)
        return gain_bounds(gains[0], gains[1], self.frame.scale)


class _WideAssigner:
    def __init__(self, path: WidePath, labels: I32, k: int) -> None:
        source, panels = path.source, pieces(k, PANEL)
        affordable = path.allowance // (4 * source.n) if path.fitting else 1
        group_panels = pieces(panels, max(1, affordable))
        self._path = path
        labels.fill(-1)
        self._job = WideJob(
            labels=labels,
            groups=pieces(panels, group_panels),
            group_panels=group_panels,
            drifts=np.full(k + 1, np.inf, np.float32),
            decide=decide_block,
            work=np.zeros(2, np.int64),
        )
        self._group_starts = np.arange(0, k, group_panels * PANEL)
        self._job.group_drifts = np.empty(len(self._group_starts), np.float32)
        self._drifts = Drifts(path.team, path.frame.scale, self._job.drifts[1:])

    def assign(self, centers: Source) -> None:
        job, path = self._job, self._path
        n, done = path.source.n, 0
        if not self._drifts.follow(centers):
            self._use(path.screen, self._group(centers))
            trial = _TRIAL_BLOCKS * job.screen.block_rows
            if job.screen.packing.bias and n > 4 * trial:
                self._sweep(centers, 0, trial)
                done = 0 if self._step_down(trial) else trial
        else:
            self._step_down(n)
        self._sweep(centers, done, n)

    def _sweep(self, centers: Source, first: int, stop: int) -> None:
        """Assign the rows from `first`, which starts a block, up to `stop`."""
        job, screen, team = self._job, self._job.screen, self._path.team
        if first == 0:
            drifts = job.drifts[1:].take(job.panels.members)
            np.maximum.reduceat(drifts, self._group_starts, out=job.group_drifts)
            job.work.fill(0)
            pack_centers(team, job.panels, centers)
        size = screen.block_rows
        cost = size * (50 + centers.d / 2 + job.panels.count * (10 + screen.packing.depth))
        # There is room to note every panel for every row, but only what is written takes memory.
        notes_size = 4 * size * job.panels.count * (PANEL + NOTE)
        scratch_size = screen.block_size + 4 * LIST * PANEL + notes_size
        team.run(assign_block, job, pieces(stop, size), cost, scratch_size, first // size)

    def _step_down(self, rows: int) -> bool:
        """Change to float32 if int8 left too many survivors in the last sweep, of these rows."""
        job = self._job
        pairs, distances = job.work.tolist()
        screen = self._path.suited_screen(job.screen, pairs, min(rows, pairs), distances)
        if screen is job.screen:
            return False
        self._use(screen, job.panels.members)
        return True

    def _group(self, centers: Source) -> I32:
        job, frame = self._job, self._path.frame
        members = np.arange(centers.n, dtype=np.int32)
        if job.groups > 1:
            with np.errstate(over="ignore"):
                points = (centers.array - frame.origin[: centers.d]) * frame.scale
            tame = np.clip(points, -(WILD**0.5), WILD**0.5).astype(np.float32)
            members = neighbourly_order(tame, job.group_panels * PANEL)
        job.group_of = np.full(centers.n + 1, -1, np.int32)
        job.group_of[1:][members] = np.arange(centers.n) // (job.group_panels * PANEL)
        return members

    def _use(self, screen: Screen, members: I32) -> None:
        """Start afresh on this screen, with bounds that say nothing."""
        job, rows = self._job, padded(self._path.source.n, screen.block_rows)
        job.screen, job.panels = screen, new_panels(screen, members, job.drifts[1:])
        job.upper_bounds = aligned(rows, np.float32, np.inf)
        job.lower_bounds = None
        job.lower_bounds = aligned(rows * job.groups, np.float32, 0)
        job.drifts[:] = np.inf
