"""Tables as people save them: opening one, choosing its features, and writing it with labels."""

from kmeans_accel.files.features import Features, choose_features
from kmeans_accel.files.formats import open_table
from kmeans_accel.files.output import require_label_output, write_labels
from kmeans_accel.files.table import Reading, Table

__all__ = [
    "Features",
    "Reading",
    "Table",
    "choose_features",
    "open_table",
    "require_label_output",
    "write_labels",
]
