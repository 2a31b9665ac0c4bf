"""Mapping an h5py dataset that lies in its file as an array does in memory."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def mapped(stored: Any) -> NDArray[Any] | None:
    """A read-only view of the cells, if this is such a dataset. Asking imports nothing."""
    h5py = sys.modules.get("h5py")
    if not h5py or type(stored) is not h5py.Dataset or stored.dtype.kind not in "iuf":
        return None
    # Chunked, external and virtual datasets have no offset, and an unwritten one has no storage.
    file, offset = stored.file, stored.id.get_offset()
    if not (
        offset
        and file.driver == "sec2"
        and stored.id.get_storage_size() == stored.nbytes
        and stored.id.get_type() == h5py.h5t.py_create(stored.dtype)
    ):
        return None
    file.flush()
    # A map of HDF5's own descriptor would keep the file locked after it is closed.
    with suppress(OSError), Path(file.filename).open("rb") as named:
        if os.path.sameopenfile(named.fileno(), file.id.get_vfd_handle()):
            return np.asarray(np.memmap(named, stored.dtype, "r", offset, stored.shape))
    return None
