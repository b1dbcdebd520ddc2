"""Games with known answers, and the view that a strategic agent gets of one."""

import jax.numpy as jnp
import numpy as np

import probmech as pb


def view_of(game):
    views = []

    def spy(view, gamma):
        views.append(view)
        return view.desired

    pb.action_probs(game, pb.PolicyAgent(spy), 0.5)
    return views[0]


def matrix_game(payoffs, desired):
    """A symmetric game of two players with one type; `payoffs` is a parameter."""

    def pay(actions, *, payoffs):
        return payoffs[actions, actions[::-1]]

    return pb.Game(
        world=lambda: jnp.zeros(2, int),
        mechanism=pay,
        utility=lambda types, pay: pay,
        utility_bounds=(np.min(payoffs) - 1, np.max(payoffs) + 1),
        types=pb.Finite([0]),
        actions=pb.Finite(range(len(payoffs))),
        strategy=lambda own_type: desired,
        params={"payoffs": np.asarray(payoffs, float)},
    )


ASKS = np.arange(11, 21)
ELEVEN_TWENTY = ASKS[:, None] + 20 * (ASKS[:, None] + 1 == ASKS)
