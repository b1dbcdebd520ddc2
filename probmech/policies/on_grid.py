"""A continuous policy, as the probability of each declared grid point for each declared type."""

from typing import Any

import numpy as np

from probmech.game.policy_table import PackedTable, layout_of, sides_of
from probmech.game.spaces import Interval
from probmech.play import rule_actions
from probmech.policies.role_grid import RoleGrid
from probmech.protocol import Floats
from probmech.tables.terrain import nearest

# Cells of quantiles: even ones, and ever finer ones in the tails, where a likelihood may look.
_TAIL = np.geomspace(1e-15, 1 / 256, 1024)
EDGES = np.unique(np.r_[np.linspace(0, 1, 4097), _TAIL, 1 - _TAIL])
TYPES_AT_ONCE = 64


def on_grid(grid: RoleGrid, policy: Any) -> Floats:
    """Over (class and type, action). An action counts for its nearest grid point."""
    types, actions = grid.sampling.types, grid.sampling.actions
    if not grid.choice.flagged:
        return policy
    layout = layout_of(grid.game, len(grid.classes), on_declared_grids=False)
    packed = PackedTable(layout, grid.table(policy, layout), grid.game, np)
    values, found = np.asarray(types.values), []
    for seat in grid.sampling.seats:
        for start in range(0, types.size, TYPES_AT_ONCE):
            some = np.arange(start, min(start + TYPES_AT_ONCE, types.size))
            starts, weights = packed.rows(values[some], some, seat)
            if isinstance(actions, Interval):
                found.append(_integrated(packed, starts[..., None], weights[..., None], actions))
            else:
                rows = (starts - layout.header) // (actions.size + 1)
                found.append((weights[..., None] * policy[rows]).sum(0))
    shares = np.concatenate(found)
    played = grid.sampling.played(rule_actions.desired, values, np.random.SeedSequence(0))
    desired = rule_actions.shares(played, actions.size).reshape(-1, actions.size)
    return shares[:, :-1] + shares[:, -1:] * desired


def _integrated(packed: PackedTable, starts: Any, weights: Floats, actions: Interval) -> Floats:
    """With a last column for the desired action."""
    quantiles, masses = (EDGES[1:] + EDGES[:-1]) / 2, np.diff(EDGES)
    # Multiples of irrational numbers spread evenly over the cells of a box.
    spots = np.sqrt([2, 3, 5, 7, 11])[: sides_of(actions) + 1, None] * np.arange(len(masses)) % 1
    points, as_desired = packed.point(starts, weights, quantiles, spots)
    columns = np.where(as_desired, actions.size, nearest(actions, points))
    return np.array([np.bincount(own, masses, actions.size + 1) for own in columns])
