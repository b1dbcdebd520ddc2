"""Writing files so that a crash or a full disk loses nothing."""

import os
import tempfile
import uuid
from pathlib import Path


def prepare_folder(folder: Path) -> None:
    """Make it, and fail now rather than after a long run if nothing can be written there."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def write_atomically(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    """Replace `path` in one step, so that no crash can leave half a file there."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
