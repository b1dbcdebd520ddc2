import pickle

import numpy as np
import pandas as pd
import pytest

import probmech as pb
from tests.bandits.test_allocate import X, both_policies

REWARDS = 10 * X * np.random.default_rng(2).random(1000)


def play(allocator, steps):
    for _ in range(steps):
        action = allocator.ask()
        allocator.tell(action, REWARDS[action])
    return allocator


@pytest.mark.slow
@both_policies
@pytest.mark.parametrize("pause", [0, 137, 300])
def test_a_resumed_run_equals_an_uninterrupted_one(options, pause, tmp_path):
    scores = pd.Series(100 * X, [f"n°{i}" for i in range(1000)])
    options = {"bounds": (0, 10), "means": 5 * X, "seed": 2**65, **options}
    pb.save(play(pb.Allocator(scores, 300, **options), pause).result(), tmp_path / "state.nc")
    resumed = play(pb.Allocator.resume(pb.load(tmp_path / "state.nc")), 300 - pause)
    assert resumed.done
    assert resumed.result().identical(pb.allocate(REWARDS.item, scores, 300, **options))
    assert resumed.result().chosen.equals(pb.allocate(REWARDS, scores, 300, **options).chosen)


def test_it_can_be_pickled():
    allocator = play(pb.Allocator(X, 300, bounds=(0, 10)), 50)
    copy = pickle.loads(pickle.dumps(allocator))
    assert copy.run(REWARDS.item).identical(allocator.run(REWARDS.item))


def test_a_refused_call_changes_nothing():
    allocator = play(pb.Allocator(X, 6, bounds=(0, 10)), 5)
    action, before = allocator.ask(), allocator.result()
    for told, message in [
        ((action + 1, 1), f"awaiting its reward is {action}"),
        ((action, np.nan), "finite"),
        ((action, None), f"reward of action {action}"),
        ((action, 11), r"is 11.0, outside \[0, 10\]"),
        ((action, [1, 2]), "one number"),
    ]:
        with pytest.raises(ValueError, match=message):
            allocator.tell(*told)
    assert allocator.ask() == action
    assert allocator.result().identical(before)
    with pytest.raises(ValueError, match="budget of 6 is spent"):
        play(allocator, 2)


def test_later_edits_to_the_inputs_or_a_result_do_not_reach_it():
    x = X.copy()
    allocator = pb.Allocator(x, 50, bounds=(0, 10))
    x[:] = 0
    allocator.result().lottery[:] = 0
    assert allocator.run(REWARDS.item).identical(pb.allocate(REWARDS.item, X, 50, bounds=(0, 10)))


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failing_function_loses_no_reward(failure):
    calls = []

    def reward(action):
        if len(calls) == 40:
            raise failure
        calls.append(action)
        return REWARDS[action]

    with pytest.raises(failure, match="40 rewards so far are kept") as caught:
        pb.allocate(reward, X, 100, bounds=(0, 10))
    finished = pb.Allocator.resume(caught.value.allocation).run(REWARDS.item)
    assert finished.identical(pb.allocate(REWARDS.item, X, 100, bounds=(0, 10)))


def test_only_a_true_state_is_resumed():
    saved = play(pb.Allocator(X, 300, bounds=(0, 10)), 20).result()
    with pytest.raises(ValueError, match="Step 1 of the saved run"):
        pb.Allocator.resume(saved.isel(step=slice(1, None)))
    for wrong in ("state.nc", pb.allocate(X, X, 5)):
        with pytest.raises(ValueError, match="Allocator's result"):
            pb.Allocator.resume(wrong)
    with pytest.raises(ValueError, match="one run"):
        pb.Allocator([X, X], 5)
