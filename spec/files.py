"""Writes files so that a kill or a full disk leaves none half done."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pagedcheck.spec.errors import CouldNotCheck, UsageError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Tells a failing disk from a path that the user should not have given."""
    try:
        yield
    except OSError as error:
        is_the_disk = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
        kind = CouldNotCheck if is_the_disk else UsageError
        raise kind(f"Could not write {path}: {error.strerror}.") from error


def write_whole(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never half of it, even after a power cut."""
    # Not the process id: containers that share a folder have the same ones.
    partial = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("x", encoding="utf-8", errors="backslashreplace") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
