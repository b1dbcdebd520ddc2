"""How far below the usual models of error does the worst case lie?

    probmech run models/worst_case.py

The nine peer-prediction mechanisms of Hu, Zhang and Li (2019), and three voting rules. Under each
agent a share gamma depart from the strategy, so the worst case is a floor under the others. No
voting rule is strategy-proof, so a voter's gain of up to `epsilon` is tolerated.
"""

import functools

import jax.numpy as jnp
import numpyro
from peer_prediction import GAMES

import probmech as pb
from probmech import agents
from probmech.mechanisms import borda, plurality, rf15, scoring_rule, signal_maps, voting_game

RULES = {
    "plurality": plurality,
    "Borda": borda,
    "veto": functools.partial(scoring_rule, points=[1, 1, 0]),
}
AGENTS = {
    "worst case": lambda game: agents.worst_case,
    "trembling": lambda game: agents.trembling,
    "first action": lambda game: agents.constant(game.role_games[0].actions.values[0]),
    "last action": lambda game: agents.constant(game.role_games[0].actions.values[-1]),
    "half misperceive": lambda game: agents.share(agents.misperception, level=0.5),
}


def rf15_by_roles(world, peers, population=100):
    """RF15 with its group and its population as two roles, so that both can be counted."""

    def signals(*, prior, accuracy):
        group, strangers = (
            numpyro.handlers.scope(world.group, name)(*sizes, prior=prior, accuracy=accuracy)
            for name, sizes in [("group", (peers + 1, 0)), ("strangers", (0, population))]
        )
        return {"peer": group, "stranger": strangers}

    def pay(reports):
        paid = rf15(jnp.concatenate([reports["peer"], reports["stranger"]]), peers=peers)
        return {"peer": paid[: peers + 1], "stranger": paid[peers + 1 :]}

    sizes = {"peer": peers + 1, "stranger": population}
    return pb.Game(
        world=signals,
        mechanism=pay,
        utility=lambda signals, paid: paid,
        utility_bounds=pb.mechanisms.rf15_game(world, peers, population).utility_bounds,
        roles={k: pb.Role(n, types=world.types, actions=world.types) for k, n in sizes.items()},
        params=world.params,
        symmetric=True,
    )


def study(
    mechanism=(*GAMES, *RULES),
    prior=0.3,
    accuracy=0.8,
    voters=7,
    epsilon=0.05,
    seed=0,
    executor=None,
    **options,
):
    if unknown := set(mechanism) - {*GAMES, *RULES}:
        raise ValueError(f"mechanism must be among {[*GAMES, *RULES]}, got {unknown.pop()!r}.")
    world = pb.worlds.HiddenState(prior, accuracy)

    def build(mechanism, agent):
        asked = {"focal": [0]}
        if mechanism in RULES:
            game = voting_game(pb.worlds.Preferences(voters, 3), RULES[mechanism])
            game, asked = game.replace(symmetric=True), asked | {"epsilon": epsilon}
        elif mechanism.startswith("RF15"):
            game = rf15_by_roles(world, peers=int(mechanism.removeprefix("RF15-m")))
            asked = {"focal": {"peer": [0]}}
        else:
            game = GAMES[mechanism](world)
        if mechanism == "DGMS-strategy":
            asked |= {"deviations": signal_maps(2), "ex_ante": True}
        return pb.incentive_margin(game, AGENTS[agent](game), **asked)

    grid = {"mechanism": mechanism, "agent": list(AGENTS)}
    return pb.sweep(build, grid, seed=seed, executor=executor, **options)
