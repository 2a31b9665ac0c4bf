"""Files that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

PathLike = str | os.PathLike[str]


def require_writable(path: PathLike, *inputs: PathLike) -> Path:
    """The file that writing to `path` would make or replace.

    Raises if that cannot work, or if it is one of `inputs`, of which "-" is standard input.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot write {path}: its folder is read-only.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    for source in inputs:
        with suppress(OSError):
            if os.path.samestat(
                target.stat(), os.fstat(0) if str(source) == "-" else Path(source).stat()
            ):
                raise ValueError(f"Will not write {path}: it is the input.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` if the block ends without an error."""
    target = require_writable(path)
    with TemporaryDirectory(prefix=".kmeans-accel-", dir=target.parent) as folder:
        draft = Path(folder, "draft" + Path(path).suffix)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
