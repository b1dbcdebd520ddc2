"""Arrays and tables, rearranged into one row for each action. No entry is interpreted here."""

import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from probmech.inference.data.csv_files import read_csv
from probmech.inference.data.entries import Where, as_cells, plain, spelling

KEYS = ("round", "agent", "subject", "action", "type", "weight")
_BY_DEFAULT = ("round", "agent", "subject", "action", "type")


class Rows(NamedTuple):
    """`cells` holds, for each key that the table has, an entry for each row."""

    cells: dict[str, np.ndarray]
    where: Where
    seats: np.ndarray | None = None  # the names of a wide table's columns; "agent" numbers them
    order: tuple[object, ...] | None = None  # the actions' categories, if they are ordered


class Shapes(NamedTuple):
    """What the game expects of a table."""

    agents: int
    action: tuple[int, ...]
    sites: Collection[str]


def rows_of(actions: object, types: object, columns: object, shapes: Shapes) -> Rows:
    is_file = isinstance(actions, str | os.PathLike)
    named = isinstance(actions, pd.DataFrame) and "action" in map(spelling, actions.columns)
    if columns is None and not (is_file or named):
        return _of_wide(actions, types, shapes.agents)
    if types is not None:
        raise ValueError('A long table holds its own types: name them in columns={"type": ...}.')
    columns = {} if columns is None else columns
    known = (*KEYS, *shapes.sites)
    if not isinstance(columns, Mapping) or any(key not in known for key in columns):
        raise ValueError(
            f"columns must map some of {list(KEYS)}, or of the world's sites {[*shapes.sites]}, "
            f"to columns of the table; got {columns!r}."
        )
    wanted = {"action": "action", **columns}
    if isinstance(actions, str | os.PathLike):
        actions = read_csv(actions, [name for own in wanted.values() for name in _listed(own)])
    elif isinstance(actions, Mapping):
        actions = pd.DataFrame(actions)
    if not isinstance(actions, pd.DataFrame):
        raise ValueError("columns= needs a pandas table, a dict of columns or the path of a CSV.")
    return _of_long(actions, wanted, shapes)


def _listed(names: object) -> list[object]:
    if isinstance(names, list | tuple | pd.Index | np.ndarray):
        return list(names)
    return [] if names is None else [names]


def _column(table: pd.DataFrame, key: str, name: object) -> pd.Series:
    names = [*table.columns, *table.index.names]
    matches = [at for at, own in enumerate(table.columns) if own == name] or [
        at for at, own in enumerate(names) if own is not None and spelling(own) == spelling(name)
    ]
    if len(matches) != 1:
        raise ValueError(
            f"The table has {len(matches) or 'no'} column{'s' if matches else ''} {name!r} among "
            f"{[*table.columns]}. Name the right one in columns={{{key!r}: ...}}."
        )
    if matches[0] < table.shape[1]:
        return table.iloc[:, matches[0]]
    return table.index.to_frame().iloc[:, matches[0] - table.shape[1]]


def _of_long(table: pd.DataFrame, wanted: Mapping[str, object], shapes: Shapes) -> Rows:
    if not len(table):
        raise ValueError("The table has no rows, so there is nothing to fit.")
    present, taken = {*map(spelling, table.columns)}, [*map(_listed, wanted.values())]
    unused = present - {spelling(name) for names in taken for name in names}
    if "weight" in unused and "weight" not in wanted:
        raise ValueError(
            "The table has a column 'weight'. If it holds counts, pass columns={'weight': "
            "'weight'}; to ignore it, pass None there."
        )
    wanted = {key: key for key in _BY_DEFAULT if key in unused} | dict(wanted)
    columns = {
        key: [_column(table, key, name) for name in _listed(names)]
        for key, names in wanted.items()
        if _listed(names)
    }
    noun = "line" if table.index.name == "line" else "row"
    # Several columns of scalar actions are those of several agents, as in a wide table.
    width = 1 if shapes.action else len(columns["action"])

    def cells_of(key: str) -> np.ndarray:
        own = [as_cells(column.to_numpy(object)) for column in columns[key]]
        if width > 1 and key in ("action", "type", "subject"):
            if len(own) != width:
                raise ValueError(f"There are {width} columns of actions, so list as many {key}s.")
            return np.stack(own, axis=1).ravel()
        return (own[0] if len(own) == 1 else as_cells(zip(*own, strict=True))).repeat(width)

    cells = {key: cells_of(key) for key in columns}
    if "round" not in cells and (width > 1 or "round" in wanted):
        cells["round"] = np.arange(len(table)).repeat(width).astype(object)
    seats = None
    if width > 1:
        seats = as_cells(column.name for column in columns["action"])
        cells["agent"] = np.tile(np.arange(width), len(table))
    kind = columns["action"][0].dtype
    order = tuple(kind.categories) if getattr(kind, "ordered", False) else None
    return Rows(cells, lambda row: f"{noun} {table.index[row // width]}", seats, order)


def _of_wide(actions: object, types: object, agents: int) -> Rows:
    table = _wide("actions", actions, agents)
    rounds, width = table.shape
    cells = {
        "round": np.arange(rounds).repeat(width).astype(object),
        "agent": np.tile(np.arange(width), rounds),
        "action": as_cells(table.to_numpy(object).ravel()),
    }
    if table.index.is_unique:
        cells["round"] = as_cells(table.index).repeat(width)
    if types is not None:
        labelled = isinstance(actions, pd.DataFrame) and isinstance(types, pd.DataFrame)
        cells["type"] = as_cells(_aligned(_wide("types", types, agents), table, labelled).ravel())

    def where(row: int) -> str:
        return f"row {table.index[row // width]}, column {table.columns[row % width]}"

    return Rows(cells, where, as_cells(table.columns))


def _wide(what: str, given: object, agents: int) -> pd.DataFrame:
    """A row for each round, and a column for each agent."""
    if isinstance(given, xr.DataArray) and {"round", "agent"} <= {*given.dims}:
        given = given.transpose("round", "agent", ...)
    if isinstance(given, pd.DataFrame):
        if len(given) and given.shape[1] == agents:
            return given
        raise ValueError(
            f"{what} has {len(given)} row(s) and the columns {[*given.columns]}, but the world has "
            f"{agents} agent(s). For a table with one row for each action, pass columns= with "
            '"round" and "action". For one column for each participant, list those as "action".'
        )
    listed = plain(given.values if isinstance(given, xr.DataArray) else given)
    rows = listed if isinstance(listed, tuple) else ()
    if agents == 1:
        rows = tuple(row if isinstance(row, tuple) else (row,) for row in rows)
    if not rows or not all(isinstance(row, tuple) for row in rows):
        raise ValueError(
            f"{what} must have a row for each round, and in it an entry for each agent; got "
            f"{len(rows)} entries and no such rows. Write None or NaN for what is missing. For a "
            "table with one row for each action, pass columns=."
        )
    width = max(agents, *map(len, rows))
    if 1 < agents == len(rows) < width:
        raise ValueError(
            f"{what} has {agents} rows of {width}, and the world has {agents} agents, so its rows "
            "may be agents. Transpose it so that they are rounds, or pass a long table."
        )
    return pd.DataFrame([row + (None,) * (width - len(row)) for row in rows], dtype=object)


def _aligned(types: pd.DataFrame, actions: pd.DataFrame, labelled: bool) -> np.ndarray:
    """Two tables are matched by their labels, and anything else by position."""
    if types.shape != actions.shape:
        raise ValueError(f"types has shape {types.shape}, but actions has shape {actions.shape}.")
    if labelled and not types.index.equals(actions.index):
        if not (types.index.is_unique and {*types.index} == {*actions.index}):
            raise ValueError("types and actions must label their rounds alike, each round once.")
        types = types.reindex(actions.index)
    if labelled and not types.columns.equals(actions.columns) and {*types} == {*actions}:
        types = types[actions.columns]
    return types.to_numpy(object)
