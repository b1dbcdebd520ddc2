"""CSV files as spreadsheets save them."""

import csv
import io
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import pandas as pd

from probmech.inference.data.entries import spelling

DELIMITERS = ",;\t|"
HEADER_LINES = 50  # how far down the header may be


def text_of(path: str | os.PathLike[str]) -> str:
    """Bytes that are not Unicode are spelt out, so that the names that hold them stay distinct."""
    content = Path(path).expanduser().read_bytes()
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path} is a workbook or an archive. Save the table as CSV.")
    return content.decode(json.detect_encoding(content), errors="backslashreplace")


def records(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The line number and the fields of each row that is not empty.

    Unless `strict`, a quote that is never closed would swallow the rows after it.
    """
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for fields in reader:
            if any(fields := [field.strip() for field in fields]):
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"The row in line {line} is not CSV ({error}). Check its quotes."
        ) from None


def read_csv(path: str | os.PathLike[str], needed: Collection[object]) -> pd.DataFrame:
    """A table of text, indexed by line. Its header is the first row that has the `needed` names."""
    text = text_of(path)
    delimiter, start, header = _header(path, text, needed)
    lines, rows = [], []
    for line, fields in records(text, delimiter, strict=True):
        if line <= start or fields == header:  # files that were joined repeat their header
            continue
        if any(fields[len(header) :]):
            raise ValueError(
                f"{path}, line {line}, does not fit the header's {len(header)} columns. Put a "
                f"field that holds {delimiter!r} in quotes, and write numbers with "
                "a decimal point."
            )
        lines.append(line)
        rows.append((fields + [""] * len(header))[: len(header)])
    return pd.DataFrame(rows, pd.Index(lines, name="line"), header, dtype=object)


def _header(path: object, text: str, needed: Collection[object]) -> tuple[str, int, list[str]]:
    top, wanted = "\n".join(text.splitlines()[:HEADER_LINES]), set(map(spelling, needed))
    rows = [(mark, *record) for mark in DELIMITERS for record in records(top, mark, strict=False)]
    if not rows:
        raise ValueError(f"{path} is empty.")
    best = max(rows, key=lambda row: (len(wanted & set(map(spelling, row[2]))), len(row[2])))
    if lacking := [name for name in needed if spelling(name) not in map(spelling, best[2])]:
        raise ValueError(
            f"{path} has no column {lacking[0]!r}: its header seems to be line {best[1]}, "
            f"{best[2][:12]}. Give the file one header row, with fields separated by commas, "
            "semicolons or tabs, and name the columns as they are there."
        )
    return best
