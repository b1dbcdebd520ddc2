"""Whose code a file holds: the user's, or a library's."""

import sysconfig
from functools import lru_cache
from pathlib import Path

_NOT_THEIRS = (Path(__file__).resolve().parents[1], Path(sysconfig.get_path("stdlib")).resolve())


@lru_cache(maxsize=1024)
def is_users(filename: str) -> bool:
    path = Path(filename).resolve()
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    ours = any(map(path.is_relative_to, _NOT_THEIRS))
    return not (installed or ours or filename.startswith("<frozen"))
