"""The files of an earlier run, which a new run must not destroy."""

import tempfile
from pathlib import Path

from probmech.core.files import copy_numbered, write_atomically
from probmech.report.storage import Result, load, save


class Earlier:
    """The paths that a run writes to, and what they hold so far."""

    def __init__(self, result: Path, figure: Path) -> None:
        self.result, self.figure = result, figure
        self._kept: list[Path] = []

    def replace_result(self, result: Result) -> list[Path]:
        """Save `result`. An earlier one that differs is first copied, with its figure, to these."""
        with tempfile.TemporaryDirectory(dir=self.result.parent, prefix=".") as folder:
            # Saving changes a few types, so compare the two as they are on disk.
            new = Path(folder) / self.result.name
            save(result, new)
            if self.result.is_file() and not _same(self.result, new):
                self._kept = copy_numbered([self.result, self.figure])
            write_atomically(self.result, new.read_bytes())
        return self._kept

    def retire_figure(self) -> None:
        """Move the figure to a numbered name, so that it cannot pass for the new result's."""
        if self.figure.is_file():
            if not any(path.suffix == self.figure.suffix for path in self._kept):
                copy_numbered([self.figure])
            self.figure.unlink()


def _same(old: Path, new: Path) -> bool:
    try:
        first, second = load(old), load(new)
    except ValueError:  # somebody else's file, or a damaged one: keep it all the same
        return False
    return type(first) is type(second) and first.identical(second)
