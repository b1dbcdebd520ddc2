"""How a solved policy is stored in one array, and how an agent draws her action from it.

In a small finite game the array is P(action | type), with a block of rows for each seat. Otherwise
it is *packed* into one long row, whose length does not depend on the compiler's grids, so that a
finer grid needs no new compilation:

    rows for each class, pieces in a row, nodes along each side of the types,
    the class of each seat, those nodes, and then the rows.

A row belongs to one class of seats and one type. On finite actions it has their probabilities, and
last that of playing as desired. On an interval it lists `Pieces`.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from probmech.game.game import Game
from probmech.game.spaces import Finite, Interval
from probmech.protocol import Floats, ModelError

MAX_LISTED = 2**16  # types times actions, in a table that is not packed
MAX_CELLS = 2**22  # the same in any table, times the seats
MAX_SIDES = 4  # of a box
MAX_NODES = 512  # along one side of the types
MAX_OWN_ROWS = 128  # a bidder with more listed values than this is solved at some of them
MAX_SCANNED = 128  # actions; among more, a draw searches the running totals
MAX_PIECES = 1024
CAPACITY, BOX_CAPACITY = 2**17, 2**20  # numbers in the rows of a packed table
PIECES_AT_FIRST = 128  # the room that the first grid needs in a row, with 16 rows for each seat
AS_DESIRED = -1.0  # as the width of a piece


class Pieces(NamedTuple):
    """For each row, a distribution on an interval or a box, over (row, piece[, side]).

    A piece is a cell, or a point if its width is 0. On an interval, the density's logarithm rises
    by `slope` across the cell. A piece of width `AS_DESIRED` is whatever the strategy plays.
    """

    mass: Floats
    slope: Floats
    low: Floats
    width: Floats


class Layout(NamedTuple):
    """What is known of a table when a model is traced."""

    seats: int  # 1 if all the members of the role play alike
    shape: tuple[int, int]
    packed: bool = False
    sides: int = 0  # of the types, along which rows are interpolated; 0 if each type has its own
    max_nodes: int = 0
    max_pieces: int = 0

    @property
    def header(self) -> int:
        return 2 + self.sides + self.seats + self.sides * self.max_nodes

    @property
    def capacity(self) -> int:
        return self.shape[1] - self.header


def spaces_of(game: Game) -> tuple[Finite | Interval, Finite | Interval]:
    if game.types is None or game.actions is None:
        whose = "its" if game.role is None else f"for the role {game.role!r} its"
        raise ModelError(f"A PolicyAgent needs a game that declares {whose} types and actions.")
    return game.types, game.actions


def sides_of(space: Finite | Interval) -> int:
    return int(np.prod(space.shape))


def interpolated_sides(game: Game, on_declared_grids: bool) -> int:
    types, actions = spaces_of(game)
    if isinstance(types, Interval):
        return sides_of(types)
    many_values = not types.shape and types.size > MAX_OWN_ROWS
    return int(many_values and isinstance(actions, Interval) and not on_declared_grids)


def numbers_per_piece(actions: Finite | Interval) -> int:
    return 2 + 2 * sides_of(actions) if isinstance(actions, Interval) else 1


def listed_layout(game: Game, seats: int) -> Layout:
    types, actions = spaces_of(game)
    _refuse_cells(game, seats * types.size * actions.size)
    return Layout(seats, (seats * types.size, actions.size))


def layout_of(game: Game, seats: int, on_declared_grids: bool) -> Layout:
    """The layout for the game's role. A user's own policy needs room for the declared grids."""
    types, actions = spaces = spaces_of(game)
    if all(isinstance(space, Finite) for space in spaces) and (
        types.size * actions.size <= MAX_LISTED
    ):
        return listed_layout(game, seats)
    boxes = [sides_of(space) for space in spaces if isinstance(space, Interval) and space.shape]
    if max(boxes, default=0) > MAX_SIDES:
        raise ModelError(
            f"A strategic agent weighs the points of a grid, so a box may have at most {MAX_SIDES} "
            f"sides, not {max(boxes)}. List the types or actions that matter in a pb.Finite."
        )
    sides = interpolated_sides(game, on_declared_grids)
    rows = types.size if on_declared_grids or not sides else 16 * sides**2
    listed = on_declared_grids or isinstance(actions, Finite)
    pieces = actions.size + 1 if listed else PIECES_AT_FIRST * sides_of(actions)
    _refuse_cells(game, seats * rows * pieces)
    needed = seats * rows * pieces * numbers_per_piece(actions)
    nodes = max(MAX_NODES, getattr(types, "grid", 0) if on_declared_grids else 0)
    layout = Layout(seats, (1, 0), True, sides, nodes, max(pieces, MAX_PIECES))
    capacity = max(needed, BOX_CAPACITY if boxes else CAPACITY)
    return layout._replace(shape=(1, layout.header + capacity))


def _refuse_cells(game: Game, cells: int) -> None:
    if cells > MAX_CELLS:
        raise ModelError(
            f"A strategic agent's policy on {game.types!r} and {game.actions!r} would have "
            f"{cells:,} entries; the limit is {MAX_CELLS:,}. Declare smaller spaces or grids, or "
            "symmetric=True if one policy serves all agents."
        )


def pack(
    layout: Layout, classes: np.ndarray, nodes: list[Floats], policy: Floats | Pieces
) -> Floats:
    """The table for `policy`, whose rows are over (class, type). `classes` has each seat's."""
    classes = classes[: layout.seats]
    if isinstance(policy, Pieces):
        totals = np.cumsum(policy.mass, 1)
        by_side = [np.moveaxis(part, 2, 1) for part in (policy.low, policy.width)]
        rows = np.hstack([(totals / totals[:, -1:])[:, None], policy.slope[:, None], *by_side])
        if 1 < (sides := policy.low.shape[2]) <= totals.shape[1]:
            rows[:, 1, :sides] = _mean_of_cells(policy)  # in a box, cells have no slopes
    elif not layout.packed:
        return policy.reshape(classes.max() + 1, -1, policy.shape[1])[classes].reshape(layout.shape)
    else:
        rows = policy if policy.shape[1] <= MAX_SCANNED else np.cumsum(policy, 1)
    counts = [len(rows) // (classes.max() + 1), rows.shape[-1], *map(len, nodes)]
    used = np.concatenate([counts, classes, *(np.resize(own, layout.max_nodes) for own in nodes)])
    # JAX reads an array in place only if it starts at a multiple of 64 bytes.
    memory = np.zeros(layout.shape[1] + 8)
    table = memory[-memory.ctypes.data % 64 // 8 :][: layout.shape[1]]
    table[: layout.header], table[layout.header :][: rows.size] = used, rows.ravel()
    return table[None]


def _mean_of_cells(policy: Pieces) -> Floats:
    mass = (policy.mass * (policy.width[..., 0] > 0))[..., None]
    middles = policy.low + np.maximum(policy.width, 0) / 2
    overall = (mass * middles).sum((0, 1)) / max(mass.sum(), 1e-300)  # for a row without any
    return ((mass * middles).sum(1) + 1e-12 * overall) / (mass.sum(1) + 1e-12)


class PackedTable:
    """Reads a packed table, with JAX for one agent, or with NumPy for arrays of types."""

    def __init__(self, layout: Layout, table: ArrayLike, game: Game, xp: Any = jnp) -> None:
        self._layout, self._xp = layout, xp
        self._table = table
        self._types, self._actions = spaces_of(game)
        self._rows, self._pieces, *self._counts = (
            xp.maximum(self.read(at).astype(np.int32), 1) for at in range(2 + layout.sides)
        )

    def read(self, position: Any) -> Any:
        # Taking the row out first would count as work for every draw.
        return self._xp.take(self._table, position, axis=1, mode="clip")[0]

    def passed(self, start: Any, count: Any, most: int, value: Any) -> Any:
        """How many of `count` ascending entries are at most `value`, leaving out the last one."""
        xp, strides = self._xp, 2 ** np.arange(max(most - 1, 1).bit_length(), dtype=np.int32)[::-1]

        def leap(found: Any, stride: Any) -> Any:
            further = found + stride
            reached = (further < count) & (self.read(start + further - 1) <= value)
            return xp.where(reached, further, found)

        first = xp.zeros(xp.broadcast_shapes(xp.shape(start), xp.shape(value)), np.int32)
        if xp is np:
            return functools.reduce(leap, strides, first)
        # A loop compiles sooner than its steps written out.
        return jax.lax.scan(lambda found, stride: (leap(found, stride), None), first, strides)[0]

    def rows(self, own_type: Any, position: Any, seat: Any) -> tuple[Any, Any]:
        """Where the rows around a type start, and their weights, along a new first axis.

        `position` is that of the type in its space. It serves if each type has its own row.
        """
        xp, layout = self._xp, self._layout
        first = xp.zeros_like(position) if layout.sides else position
        corners = [(xp.asarray(first, np.int32), xp.ones(xp.shape(position)))]
        for side, count in enumerate(self._counts):
            value = own_type[..., side] if self._types.shape else own_type
            start = 2 + layout.sides + layout.seats + side * layout.max_nodes
            left = self.passed(start + 1, count - 1, layout.max_nodes, value)
            right = xp.minimum(left + 1, count - 1)
            low, high = self.read(start + left), self.read(start + right)
            share = xp.clip((value - low) / xp.where(high > low, high - low, 1), 0, 1)
            corners = [
                (row * count + node, weight * part)
                for (row, weight), (node, part) in itertools.product(
                    corners, [(left, 1 - share), (right, share)]
                )
            ]
        rows, weights = (xp.stack(each) for each in zip(*corners, strict=True))
        own_class = self.read(2 + layout.sides + seat).astype(np.int32)
        length = self._pieces * numbers_per_piece(self._actions)
        return layout.header + (own_class * self._rows + rows) * length, weights

    def point(self, starts: Any, weights: Any, quantile: Any, spots: Any = None) -> tuple[Any, Any]:
        """The action at a quantile, and whether the desired action is to be played instead.

        Between rows the quantile function is interpolated, so that a best response moves smoothly
        with the type. A box has no quantiles. There, unless every row offers a point, uniform
        `spots` pick a row and a place in its cell. That place is moved as the rows' means move
        with the type, and reflected at the walls.
        """
        box = self._actions
        assert isinstance(box, Interval)
        xp, count, sides = self._xp, self._pieces, sides_of(box)
        piece = self.passed(starts, count, self._layout.max_pieces, quantile)
        at = starts + piece
        lows, widths = (
            [self.read(at + (first + side) * count) for side in range(sides)]
            for first in (2, 2 + sides)
        )
        as_desired = ((widths[0] < 0) | (weights == 0)).all(0)
        if not box.shape:
            before = xp.where(piece > 0, self.read(at - 1), 0)
            share = (quantile - before) / xp.maximum(self.read(at) - before, 1e-300)
            inside = self._exponential_quantile(xp.clip(share, 0, 1), self.read(at + count))
            return self._blend(lows[0] + xp.maximum(widths[0], 0) * inside, weights), as_desired
        picked = xp.cumsum(1 * (xp.cumsum(weights, 0) >= spots[-1] * weights.sum(0)), 0) == 1
        all_points = ((sum(widths) <= 0) | (weights == 0)).all(0)
        used = xp.where(all_points, weights, picked)
        coordinates = [
            self._blend(low + xp.maximum(width, 0) * spot, used)
            for low, width, spot in zip(lows, widths, spots[:-1], strict=True)
        ]
        is_cell = (picked & (widths[0] > 0)).any(0) & (count >= sides) & (sides > 1)
        for side, own in enumerate(coordinates):
            means = self.read(starts + count + side)
            moved = own + xp.where(
                is_cell, self._blend(means, weights) - self._blend(means, picked), 0
            )
            low, high = (xp.broadcast_to(end, sides)[side] for end in (box.low, box.high))
            coordinates[side] = (
                moved + 2 * xp.maximum(low - moved, 0) - 2 * xp.maximum(moved - high, 0)
            )
        return xp.stack(coordinates, -1), as_desired

    def _exponential_quantile(self, share: Any, slope: Any) -> Any:
        """In [0, 1], under a density exp(slope * x). A rising one is mirrored, lest it overflow."""
        xp = self._xp
        fall, from_top = -xp.maximum(abs(slope), 1e-12), xp.where(slope > 0, 1 - share, share)
        depth = xp.minimum(xp.log1p(xp.maximum(from_top * xp.expm1(fall), 1e-16 - 1)) / fall, 1)
        return xp.where(slope > 0, 1 - depth, depth)

    def _blend(self, values: Any, weights: Any) -> Any:
        """Measured from one of the values, so that a bid at the reserve stays exactly there."""
        origin = self._xp.where(weights > 0, values, -np.inf).max(0)
        return origin + (weights * (values - origin)).sum(0)


def draw_action(layout: Layout, table: Array, game: Game, own_type: Any, index: Any) -> Array:
    """Inside a model, one agent's action under a solved policy."""
    types, actions = spaces_of(game)
    seat, position = index if layout.seats > 1 else 0, 0 if layout.sides else types.index(own_type)
    if not layout.packed:
        row = jnp.asarray(table).at[seat * types.size + position].get(mode="clip")
        return jnp.asarray(actions.values)[numpyro.sample("choice", dist.Categorical(row))]
    packed = PackedTable(layout, table, game)
    starts, weights = packed.rows(own_type, position, seat)
    if isinstance(actions, Interval):
        quantile, spots = numpyro.sample("quantile", dist.Uniform()), None
        if actions.shape:
            spots = numpyro.sample("spots", dist.Uniform().expand([sides_of(actions) + 1]))
        action, as_desired = packed.point(starts, weights, quantile, spots)
        action = jnp.clip(action, actions.low, actions.high)
    else:
        column = _draw_column(packed, starts, weights, actions.size + 1)
        action = jnp.asarray(actions.values).at[column].get(mode="clip")
        as_desired = column == actions.size
    with numpyro.handlers.scope(prefix="desired"):
        desired = jnp.asarray(game.strategy(own_type))
    return jnp.where(as_desired, desired, action)


def _draw_column(packed: PackedTable, starts: Array, weights: Array, columns: int) -> Array:
    if columns <= MAX_SCANNED:
        odds = weights @ packed.read(starts[:, None] + np.arange(columns))
        return numpyro.sample("choice", dist.Categorical(odds / odds.sum()))
    row = numpyro.sample("row", dist.Categorical(weights)) if len(weights) > 1 else 0
    start = jax.lax.select_n(jnp.asarray(row, np.int32), *starts)
    return packed.passed(start, columns, columns, numpyro.sample("quantile", dist.Uniform()))
