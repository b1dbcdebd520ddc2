"""Games with known answers, and ways to look at a strategic agent without a margin."""

import jax.numpy as jnp
import numpy as np

import probmech as pb
from probmech.engine.tracing.program import Cache
from probmech.game.policy import Form, in_form
from probmech.policies.solve import Policies


def view_of(game, **options):
    """What a user's own PolicyAgent sees."""
    views = []

    def spy(view, gamma):
        views.append(view)
        return view.desired

    pb.action_probs(game, pb.PolicyAgent(spy), 0.5, **options)
    return views[0]


class Solved:
    """An agent's table at any level, from one solve, in a game without roles."""

    def __init__(self, game, agent, seed=0):
        listed = in_form(agent, Form(on_grid=True))
        self.policies = Policies(game, listed, game.params, Cache()).with_seed(seed)
        self._types = game.types.size

    def __call__(self, gamma, index=0):
        (table,) = self.policies.tables(gamma).values()
        return table[index * self._types :][: self._types]

    def says(self, text):
        return any(text in note for note in self.policies.notes)


def symmetric_game(payoffs, desired):
    """Two players with one type; `payoffs` is a parameter."""

    def pay(actions, *, payoffs):
        return payoffs[actions, actions[::-1]]

    return pb.Game(
        world=lambda: jnp.zeros(2, int),
        mechanism=pay,
        utility=lambda types, pay: pay,
        utility_bounds=(-1e6, 1e6),
        types=pb.Finite([0]),
        actions=pb.Finite(range(len(payoffs))),
        strategy=lambda own_type, *, desired: desired,
        params={"payoffs": np.asarray(payoffs, float), "desired": desired},
    )


def agreement(prior, n=2):
    return pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=prior, n=n))


def first_price(n=2, values=None):
    return pb.mechanisms.first_price_game(pb.worlds.PrivateValues(n, values))


ASKS = np.arange(11, 21)
ELEVEN_TWENTY = ASKS[:, None] + 20 * (ASKS[:, None] + 1 == ASKS)
STAG_HUNT = np.array([[4, 0], [3, 3]])
