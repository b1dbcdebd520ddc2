"""How finely policies are worked out where they cannot be exact: a ladder of grids and samples."""

import math
from typing import NamedTuple

import numpy as np

from probmech.core.validation import seed_sequence
from probmech.game.policy_table import MAX_NODES, sides_of
from probmech.game.spaces import Finite, Interval, Space

# Nodes at each step, on an interval and in all of a box. Each step also takes 4 times the draws.
TYPE_NODES, BOX_TYPE_NODES = (9, 16, 32, 64, 128), (16, 36, 81, 169, 361)
ACTION_NODES, BOX_ACTION_NODES = (36, 64, 128, 256, 512), (81, 169, 324, 625, 961)
LAST_STEP = len(TYPE_NODES) - 1
POLICY_STREAM = 2**31 + 2  # apart from the solvers' streams, which count from 0

# In numbers computed, of which a core does about 10**10 a second.
MAX_TABLE_WORK = 3e10
FIRST_WORK = 1e10  # for all the tables of a solve, before anything shows that more is needed
MAX_WORK = 2.5e11  # the same, after that


class Accuracy(NamedTuple):
    """Each `sample` has grids and draws of its own. Step 0 serves only to check step 1."""

    step: int | None = None  # by default the highest that is quick
    seed: int = 0
    sample: int = 0
    checks: int | None = None  # a step; this estimate then counts its errors as twice that one's

    def stream(self, *path: int) -> np.random.SeedSequence:
        return seed_sequence(self.seed, POLICY_STREAM, *path)


def type_nodes(types: Space, actions: Space, step: int) -> int:
    """Along each side. Among finite actions a policy switches abruptly, and rows are short."""
    factor = 4 if isinstance(actions, Finite) else 1
    return _along_a_side(types, factor * TYPE_NODES[step], factor * BOX_TYPE_NODES[step], step)


def action_nodes(actions: Interval, step: int) -> int:
    return _along_a_side(actions, ACTION_NODES[step], BOX_ACTION_NODES[step], step + 1)


def _along_a_side(space: Space, on_a_line: int, in_a_box: int, step: int) -> int:
    if not space.shape:
        return on_a_line
    return max(min(round(in_a_box ** (1 / sides_of(space))), MAX_NODES), step + 2)


def even_nodes(space: Interval, step: int) -> int:
    """For a user's policy. Step 1 is the declared grid, and the others share few of its points."""
    if step == 0:
        return math.ceil(0.6 * space.grid) if space.grid >= 8 else 2 * space.grid
    return max(min(space.grid * 2 ** (step - 1), MAX_NODES), space.grid)
