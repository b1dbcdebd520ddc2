"""Exact points that are solved together get the results that they have alone."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import probmech as pb
from probmech.sweeps import runner


def agreement():
    return pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.3))


def types_that_may_be_impossible():
    margin = pb.incentive_margin(agreement(), pb.agents.bad_mouther, focal=[0])
    return margin, {"accuracy": [0.8, 1], "prior": np.linspace(0, 1, 17)}


def a_strategy_and_a_threshold_that_move():
    def strategy(signal, *, game):
        return jnp.where(game.params["flip"] > 0.5, 1 - signal, signal)

    game = agreement()
    game = game.replace(strategy=strategy, params={**game.params, "flip": 0.0})
    paid = pb.performance_margin(
        game,
        pb.agents.trembling,
        lambda _, pay: pay.mean(),
        threshold=lambda *, prior: 2 * prior,
        bounds=(0, 1),
    )
    honest = pb.incentive_margin(game, pb.agents.bad_mouther, focal=[0], epsilon=-0.01)
    return [honest, paid], {"prior": np.linspace(0.1, 0.6, 16), "flip": [0, 1]}


def dips_and_failures():
    def model(gamma, *, root):
        return [root - gamma, abs(gamma - root / 3) - 0.01 * (root > 1.2)]

    return pb.model_margin(model, bounds=(-2, 2), params={"root": 0.0}), {
        "root": [*np.linspace(-0.1, 1.5, 60), 7]
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:1 of 61 points")
@pytest.mark.parametrize(
    "case",
    [
        dips_and_failures,
        types_that_may_be_impossible,
        pytest.param(a_strategy_and_a_threshold_that_move, marks=pytest.mark.slow),
    ],
)
def test_each_point_has_the_result_that_it_has_alone(case, monkeypatch):
    margins, grid = case()
    solve, solved_alone = runner._solve, []
    monkeypatch.setattr(runner, "_solve", lambda *args: solved_alone.append(1) or solve(*args))
    together = pb.sweep(margins, grid)
    assert len(solved_alone) <= together.lower.size - runner.FIRST_BATCH
    monkeypatch.setattr(runner, "can_batch", lambda *_: False)
    alone = pb.sweep(margins, grid)
    assert pb.record(together) == pb.record(alone)
    xr.testing.assert_allclose(together, alone, atol=2e-9)
