"""Every agent of the catalogue against every mechanism."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import probmech as pb
from probmech import agents
from probmech import mechanisms as m
from probmech.worlds import HiddenState, Preferences, PrivateValues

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
        "bad_mouther": agents.bad_mouther,
        "biased_worker": agents.biased_worker,
        "shared_shock": agents.shared_shock(agents.trembling),
        "coalition": agents.coalition([1], lambda types: last[None]),
        "bidding_ring": agents.bidding_ring([0, 1]),
    }
    unsuited = {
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
    assert {*models_for(GAMES["first_price"]())[0], "mixture"} == set(agents.__all__)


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
