"""Writing files so that a crash or a full disk loses nothing."""

import os
import re
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path


def prepare_folder(folder: Path) -> None:
    """Make it, and fail now rather than after a long run if nothing can be written there."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def copy_numbered(paths: Sequence[Path]) -> list[Path]:
    """Copy files as NAME.N.EXT, under an N past any that one of them has had. None is replaced."""
    taken = [
        int(found[1])
        for path in paths
        for other in path.parent.iterdir()
        if (found := re.fullmatch(rf"{re.escape(path.stem)}\.(\d+)\.\w+", other.name))
    ]
    number, copies = max(taken, default=0) + 1, []
    for path in filter(Path.is_file, paths):
        copies.append(path.with_name(f"{path.stem}.{number}{path.suffix}"))
        write_atomically(copies[-1], path.read_bytes())
    return copies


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
