"""Users' observed actions and types, from arrays, lists and tables."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from probmech.core.numerics import ROUNDING
from probmech.game.spaces import Finite, Interval, Space
from probmech.inference.collapse import Observed

ROLES = ("round", "agent", "action", "type")


class Observations(NamedTuple):
    types: Observed
    actions: Observed
    rounds: pd.Index
    agents: pd.Index
    dropped: int  # rounds in which nothing was seen


def read(
    actions: Any, types: Any, columns: Any, spaces: tuple[Any, Any], shape: tuple[int, ...]
) -> Observations:
    """`spaces` are those of types and actions, and `shape` is that of one round's types."""
    agents = shape[0]
    if columns is not None or (isinstance(actions, pd.DataFrame) and "action" in actions):
        if types is not None:
            raise ValueError(
                'A long table holds its own types: name them in columns={"type": ...}.'
            )
        actions, types = _widened(actions, {} if columns is None else columns, agents)
    elif not (isinstance(actions, pd.DataFrame) and isinstance(types, pd.DataFrame)):
        types = None if types is None else _table("types", types, agents).to_numpy()
    actions = _table("actions", actions, agents)
    types = np.full(actions.shape, None) if types is None else _aligned(types, actions)
    held = _encode("types", types, spaces[0], shape[1:])
    taken = _encode("actions", actions.to_numpy(object), spaces[1], None)
    if not taken.seen.any():
        raise ValueError("Every action is missing, so there is nothing to fit.")
    kept = (held.seen | taken.seen).any(1)
    return Observations(
        held._replace(codes=held.codes[kept]),
        taken._replace(codes=taken.codes[kept]),
        actions.index[kept],
        actions.columns,
        int((~kept).sum()),
    )


def _table(role: str, given: Any, agents: int) -> pd.DataFrame:
    """A row for each round, and a column for each agent."""
    if isinstance(given, xr.DataArray) and {"round", "agent"} <= {*given.dims}:
        given = given.transpose("round", "agent", ...)
    if isinstance(given, pd.DataFrame):
        rows, widths = given, {given.shape[1]}
    else:
        given = given.values if isinstance(given, xr.DataArray) else given
        listed = _plain(given) if not isinstance(given, Mapping) else None
        rows = listed if isinstance(listed, tuple) else ()
        if agents == 1:
            rows = tuple(row if isinstance(row, tuple) else (row,) for row in rows)
        widths = {len(row) if isinstance(row, tuple) else 1 for row in rows}
    if not len(rows) or widths != {agents}:
        raise ValueError(
            f"{role} must have a row for each round, and in it an entry for each of the world's "
            f"{agents} agent(s); got {len(rows)} row(s) of width {sorted(widths)}. Write None or "
            "NaN for what is missing. For a table with one row for each action, pass columns=."
        )
    return rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows), dtype=object)


def _plain(value: Any) -> Any:
    """Arrays and lists as nested tuples. What is masked becomes None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _aligned(types: Any, actions: pd.DataFrame) -> np.ndarray:
    """Two tables are matched by their labels, and anything else by position."""
    if types.shape != actions.shape:
        raise ValueError(f"types has shape {types.shape}, but actions has shape {actions.shape}.")
    if not isinstance(types, pd.DataFrame):
        return types
    if not types.index.equals(actions.index):
        if not (types.index.is_unique and {*types.index} == {*actions.index}):
            raise ValueError("types and actions must label their rounds alike, each round once.")
        types = types.reindex(actions.index)
    if not types.columns.equals(actions.columns) and {*types.columns} == {*actions.columns}:
        types = types[actions.columns]
    return types.to_numpy(object)


def _widened(table: Any, columns: Any, agents: int) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The actions and types of a table that has one row for each action."""
    usable = isinstance(table, pd.DataFrame) and isinstance(columns, Mapping)
    if not usable or any(role not in ROLES for role in columns):
        raise ValueError(f"columns must map some of {ROLES} to columns of a pandas table.")
    names = {role: role for role in ROLES if role in table or role in ("round", "action")}
    names = {role: name for role, name in {**names, **columns}.items() if name is not None}
    for role in {"round", "action", *names}:
        if names.get(role) not in table:
            raise ValueError(
                f"The table has no column {names.get(role)!r}, only {[*table]}. Name the right one "
                f"in columns={{{role!r}: ...}}."
            )
    row, rounds = pd.factorize(table[names["round"]])
    if "agent" in names:
        seat, seats = _seats(table[names["agent"]], agents)
    else:
        seat, seats = pd.Series(row).groupby(row).cumcount().to_numpy(), pd.RangeIndex(agents)
    if not len(table) or row.min() < 0 or seat.min() < 0:
        raise ValueError("The table needs rows, each of which says its round and any agent.")
    if (extra := pd.Series(row * agents + seat).duplicated() | (seat >= agents)).any():
        raise ValueError(
            f"Round {rounds[row[extra.argmax()]]} lists an agent twice, or more than the world's "
            f"{agents} agent(s)."
        )

    def widen(role: str) -> pd.DataFrame:
        cells = np.full((len(rounds), agents), None)
        cells[row, seat] = table[names[role]].to_numpy(object)
        return pd.DataFrame(cells, rounds, seats, dtype=object)

    return widen("action"), widen("type") if "type" in names else None


def _seats(labels: pd.Series, agents: int) -> tuple[np.ndarray, pd.Index]:
    """Numbers from 0 are the world's own. Other labels take its places in sorted order."""
    if pd.api.types.is_numeric_dtype(labels) and labels.isin(range(agents)).all():
        return labels.to_numpy(int), pd.RangeIndex(agents)
    seat, seats = pd.factorize(labels, sort=True)
    if len(seats) != agents:
        raise ValueError(
            f"The table names {len(seats)} agent(s), but the world has {agents}. If different "
            'people fill its places in each round, pass columns={"agent": None}.'
        )
    return seat, seats


def _encode(role: str, cells: np.ndarray, space: Space | None, shape: Any) -> Observed:
    codes, distinct = pd.factorize(np.fromiter(map(_plain, cells.ravel()), object, cells.size))
    values = [_numbers(role, entry, space) for entry in distinct]
    present = np.array([not np.isnan(value).all() for value in values], bool)
    values = [value for value, found in zip(values, present, strict=True) if found]
    shape = space.shape if space else values[0].shape if values and shape is None else shape or ()
    for value in values:
        if value.shape != shape or not np.isfinite(value).all():
            raise ValueError(
                f"{role} has the entry {value.tolist()}, but each must be finite and of shape "
                f"{shape}, or missing as a whole."
            )
    position = np.full(len(distinct) + 1, -1)  # the last is for pandas' code of a missing value
    if isinstance(space, Finite):
        position[:-1][present] = [_position(role, value, space) for value in values]
        return Observed(position[codes].reshape(cells.shape), space.values.copy())
    position[:-1][present] = np.arange(len(values))
    found = np.array(values or [np.zeros(shape)])
    if isinstance(space, Interval) and values:
        slack = ROUNDING * (abs(space.low) + abs(space.high))
        for outside in found[(found < space.low - slack) | (found > space.high + slack)]:
            raise ValueError(f"{role} has the entry {outside:g}, which is outside {space!r}.")
    return Observed(position[codes].reshape(cells.shape), found)


def _numbers(role: str, entry: Any, space: Space | None) -> np.ndarray:
    labels = getattr(space, "labels", None) or ()
    if isinstance(entry, str) and entry in labels:
        return np.array(space.values[labels.index(entry)], float)  # type: ignore[union-attr]
    try:
        if not (isinstance(entry, str) and labels):
            return np.array(entry, float)
    except (TypeError, ValueError):
        pass
    known = f"or one of {list(labels)}" if labels else "and the game's space has no labels="
    raise ValueError(f"{role} has the entry {entry!r}, which is not a number {known}.")


def _position(role: str, value: np.ndarray, space: Finite) -> int:
    gaps = abs(space.values - value).reshape(space.size, -1).max(1)
    if gaps.min() > ROUNDING * abs(space.values * 1.0).max():
        raise ValueError(f"{role} has the entry {value.tolist()}, which is not in {space!r}.")
    return int(gaps.argmin())
