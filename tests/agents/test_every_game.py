"""Every agent of the catalogue against every mechanism."""

import itertools
import os

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from probmech import agents
from probmech import mechanisms as m
from probmech.analysis.action_probs import sample_actions
from probmech.worlds import BetaWages, HiddenState, Preferences, PrivateValues

VALUES, RANKINGS = PrivateValues(2, grid=3), Preferences(2, 3)
BIDS = pb.Interval(0, 1, grid=4)
GAMES = {
    "first_price": lambda: m.first_price_game(VALUES, bids=BIDS),
    "second_price": lambda: m.second_price_game(PrivateValues(2, pb.Finite([1, 2, 4]))),
    "all_pay": lambda: m.all_pay_game(VALUES, bids=BIDS),
    "vcg": lambda: m.vcg_game(PrivateValues(2, pb.Finite([[1, 0.5], [0.5, 0]])), 2),
    "gsp": lambda: m.gsp_game(VALUES, [1, 0.5], bids=BIDS),
    "pivotal": lambda: m.pivotal_game(PrivateValues(2, pb.Finite([0, 0.5, 1]))),
    "boston": lambda: m.school_choice_game(RANKINGS, m.boston),
    "deferred_acceptance": lambda: m.school_choice_game(RANKINGS, m.deferred_acceptance),
    "serial_dictatorship": lambda: m.school_choice_game(RANKINGS, m.serial_dictatorship),
    "plurality": lambda: m.voting_game(RANKINGS, m.plurality),
    "borda": lambda: m.voting_game(RANKINGS, m.borda),
    "output_agreement": lambda: m.output_agreement_game(HiddenState(prior=0.4)),
}


def models_for(game):
    """Each model that suits `game`, by name; and the others, with their reasons."""
    last = game.actions.values[-1]
    single = {
        "rational": agents.rational,
        "trembling": agents.trembling,
        "trembling_to": agents.trembling_to(lambda own, *, game: game.actions.uniform()),
        "constant": agents.constant(last),
        "biased": agents.biased(last),
        "misperception": agents.misperception,
        "distorted_prior": agents.distorted_prior(game.types.values[0]),
        "level_k": agents.level_k(2),
        "cognitive_hierarchy": agents.cognitive_hierarchy(0.5),
        "risk_averse": agents.risk_averse(1),
        "loss_averse": agents.loss_averse(reference=0.5),
        "logit_response": agents.logit_response(),
        "logit_equilibrium": agents.logit_equilibrium(),
        "share": agents.share(agents.biased(last), 0.5),
        "compose": agents.compose(agents.logit_response(), agents.misperception),
        "rescale": agents.rescale(agents.trembling, 0.5),
        "noisy": agents.noisy(),
        "bad_mouther": agents.bad_mouther,
        "biased_worker": agents.biased_worker,
        "shared_shock": agents.shared_shock(agents.trembling),
        "coalition": agents.coalition([1], lambda types: last[None]),
        "bidding_ring": agents.bidding_ring([0, 1]),
    }
    unsuited = {
        "noisy": "adds error to numbers"
        if game.actions.shape and isinstance(game.actions, pb.Finite)
        else None,
        "bidding_ring": "has no low end" if game.actions.shape else None,
        "bad_mouther": "rankings have none" if isinstance(game.actions, pb.Rankings) else None,
        "biased_worker": None if isinstance(game.actions, pb.Interval) else "needs an Interval",
    }
    refused = [(single.pop(name), reason) for name, reason in unsuited.items() if reason]
    return single, refused


def any_of(models):
    """One population that draws among all the models, so that a game compiles only once."""
    crowds = [model for model in models if isinstance(model, pb.Population)]
    mixed = agents.mixture(model for model in models if model not in crowds)

    def population(types, gamma, *, game):
        choices = [pb.everyone(mixed, types, gamma, game=game)]
        for k, crowd in enumerate(crowds):
            with numpyro.handlers.scope(prefix=str(k)):
                choices.append(game.call(crowd.model, types, gamma))
        return jnp.stack(choices)[numpyro.sample("which", dist.DiscreteUniform(0, len(crowds)))]

    return pb.Population(population)


def test_no_agent_is_left_out():
    assert {*models_for(GAMES["first_price"]())[0], "mixture", "worst_case"} == set(agents.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("name", GAMES)
def test_every_agent_against(name):
    game = GAMES[name]()
    suited, refused = models_for(game)

    def departs(types, outcome):
        actions, result = outcome
        utility, (low, high) = game.call(game.utility, types, result), bounds
        desired = jnp.stack([game.call(game.strategy, own_type) for own_type in types])
        return jnp.where((low <= utility) & (utility <= high), 0, jnp.nan).sum() + (
            abs(actions - desired).max() > 1e-6
        )

    bounds = game.utility_bounds
    bounds = game.call(bounds) if callable(bounds) else bounds
    watched = game.replace(
        mechanism=lambda actions, *, game, rule=game.mechanism: (actions, game.call(rule, actions)),
        utility=lambda types, outcome, *, game, f=game.utility: game.call(f, types, outcome[1]),
    )
    # The margin refuses any action outside its space, and any NaN.
    margin = pb.performance_margin(
        watched, any_of(suited.values()), departs, threshold=0, bounds=(0, 1)
    )
    share = pb.sample(margin, [0, 0.3, 1], draws=2000).margin.mean(["chain", "draw"]).values.ravel()
    assert share[0] == 0
    assert (np.diff(share) > 0.05).all()
    for agent, reason in refused:
        with pytest.raises(pb.ModelError, match=reason):
            pb.performance_margin(watched, agent, departs, threshold=0, bounds=(0, 1))


def in_roles(n):
    return m.double_auction_game(PrivateValues(n // 2), PrivateValues(n - n // 2))


def in_normal_form(n):
    return m.matrix_game(*np.random.default_rng(n).random((n, *[2] * n)), desired=[1] * n)


WITH_N_PLAYERS = {
    "all_pay": lambda n: m.all_pay_game(PrivateValues(n)),
    "bfm": lambda n: m.bfm_game(BetaWages(n), 1.0),
    "bp_ucb": lambda n: m.bp_ucb_game(BetaWages(n), 1.0, [0.2, 0.5]),
    "dgms": lambda n: m.dgms_game(HiddenState(prior=0.4)),  # which is always for two
    "double_auction": in_roles,
    "first_price": lambda n: m.first_price_game(PrivateValues(n), reserve=0.23),
    "gsp": lambda n: m.gsp_game(PrivateValues(n), [1, 0.3]),
    "jf09": lambda n: m.jf09_game(HiddenState(prior=0.4), max(n, 4)),
    "jury": lambda n: m.jury_game(HiddenState(prior=0.4, n=n)),
    "matrix": in_normal_form,
    "mrz": lambda n: m.mrz_game(HiddenState(prior=0.4, n=n)),
    "output_agreement": lambda n: m.output_agreement_game(HiddenState(prior=0.4, n=n)),
    "pivotal": lambda n: m.pivotal_game(PrivateValues(n)),
    "rf15": lambda n: m.rf15_game(HiddenState(prior=0.4), max(n - 1, 2), max(n, 4)),
    "school_choice": lambda n: m.school_choice_game(Preferences(n, 3), m.boston),
    "second_price": lambda n: m.second_price_game(PrivateValues(n)),
    "vcg": lambda n: m.vcg_game(PrivateValues(n), 1),
    "voting": lambda n: m.voting_game(Preferences(n, 3), m.borda),
}
SIZES = range(2, 11)
# Each game at one size, and each size in two games. EVERY_SIZE=1 runs all 162, which takes minutes.
SIZED = (
    [*itertools.product(WITH_N_PLAYERS, SIZES)]
    if os.environ.get("EVERY_SIZE")
    else [*zip(WITH_N_PLAYERS, itertools.cycle(SIZES))]
)


def test_no_game_is_left_out():
    assert {f"{name}_game" for name in WITH_N_PLAYERS} == {
        x for x in m.__all__ if x.endswith("_game")
    }


@pytest.mark.slow
@pytest.mark.parametrize(("name", "n"), SIZED)
def test_at_level_zero_every_agent_plays_exactly_as_desired(name, n):
    game = WITH_N_PLAYERS[name](n)
    role = game.role_games[0]
    models = models_for(role)[0]
    if game.roles:  # these name two members of one role
        models = {k: v for k, v in models.items() if k not in ("coalition", "bidding_ring")}

    def side_by_side(types, gamma, *, game):
        actions = []
        for key, model in models.items():
            with numpyro.handlers.scope(prefix=key):
                crowd = isinstance(model, pb.Population)
                found = (
                    game.call(model.model, types, gamma)
                    if crowd
                    else pb.everyone(model, types, gamma, game=game)
                )
                actions.append(found)
        return jnp.stack(actions, 1)

    agent = pb.Population(side_by_side)
    _, desired, actions = sample_actions(
        role, {role.role: agent} if game.roles else agent, 0, draws=64, seed=0
    )
    assert [key for k, key in enumerate(models) if (actions[:, :, :, k] != desired).any()] == []
