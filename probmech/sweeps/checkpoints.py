"""A folder of finished points, from which a sweep resumes.

Each point is a JSON file named QUESTION-MODEL.json. The first digest covers the options, the seed
and the library versions; the second, the margins' fingerprints. Files appear whole or not at all,
so a crash loses only the points in flight, and several sweeps can share one folder.
"""

import json
import os
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

from probmech.core.files import prepare_folder, write_atomically
from probmech.sweeps.grid import digest


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser()
        if self._folder.is_file():
            raise ValueError(f"store must name a folder, but {folder} is a file. Choose another.")
        prepare_folder(self._folder)
        self._files: dict[str, list[Path]] = defaultdict(list)
        for path in self._folder.glob("*-*.json"):
            self._files[path.stem.partition("-")[0]].append(path)

    def answers(self, question: str) -> dict[str, Any]:
        """The stored answers to a question, by the digest of the model that gave each."""
        found = {}
        for path in self._files[question]:
            model = path.stem.partition("-")[2]
            try:
                found[model] = _verified(json.loads(path.read_bytes()), question, model)
            except OSError, ValueError, KeyError, TypeError:
                warnings.warn(f"{path} is damaged, so its point is solved again.", stacklevel=2)
        return found

    def keep(self, question: str, model: str, answer: Any) -> None:
        """Store an answer. A full disk costs the ability to resume, but not the sweep."""
        content = json.dumps({"answer": answer, "check": digest([question, model, answer])})
        try:
            write_atomically(self._folder / f"{question}-{model}.json", content.encode())
        except OSError as error:
            warnings.warn(f"Cannot store points in {self._folder}: {error.strerror}", stacklevel=2)


def _verified(content: Any, question: str, model: str) -> Any:
    if content["check"] != digest([question, model, content["answer"]]):
        raise ValueError("The checksum does not match.")
    return content["answer"]
