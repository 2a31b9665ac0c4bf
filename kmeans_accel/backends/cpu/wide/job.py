"""The state that the wide path keeps for a partition."""

from kmeans_accel.backends.cpu.native import F32, I32, I64, Bundle, Kernel
from kmeans_accel.backends.cpu.wide.panels import Panels
from kmeans_accel.backends.cpu.wide.screen import Screen

NOTED_ROW, NOTED_PANEL, NOTED_GROUP, NOTED_ALIVE = range(4)
NOTE = 4
"""Integers in the note of a panel that may hold a row's nearest centre."""


class WideJob(Bundle):
    screen: Screen
    panels: Panels
    labels: I32
    groups: int
    group_panels: int
    group_of: I32
    drifts: F32
    """How far each centre moved. Like `group_of` it starts with an entry for label -1."""
    group_drifts: F32
    upper_bounds: F32
    lower_bounds: F32
    """By block, group and row."""
    decide: Kernel
    work: I64
    """Adds up the (row, panel) pairs screened, and the distances measured on X."""
