"""A bracket covers the error of estimated policies, on a margin whose error is known."""

import copy

import numpy as np
import pytest

import probmech as pb

ROOT = 0.4


class Biased:
    """A line through `ROOT`, off by `bias`, which falls by 4 with each of `steps` refinements."""

    searches, estimated, small = False, True, False
    params, notes = {}, ()

    def __init__(self, bias, steps=0, doubtful_from=np.inf):
        self.bias, self.steps, self.doubtful_from = bias, steps, doubtful_from
        self.constraints = self._plain().constraints

    def _plain(self):
        def simulate(rng, gamma, size):
            return rng.uniform(-0.1, 0.1, size) + ROOT - gamma + self.bias * (gamma > 0)

        return pb.simulator_margin(simulate, bounds=(-1, 1))

    def _with(self, bias, steps):
        other = copy.copy(self)
        other.bias, other.steps = bias, steps
        return other

    def sampler(self, seed):
        return self._plain().sampler(seed)

    def refined(self):
        return self._with(self.bias / 4, self.steps - 1) if self.steps else None

    def rivals(self):
        return [self._with(2 * self.bias, 0)]

    def hesitant(self):
        return self

    def doubt(self, level, lasting=False):
        return "Who knows." if level >= self.doubtful_from else ""

    def for_question(self, seed):
        return self

    def searched(self, levels, width, seed):
        return self

    def levels(self, grid):
        return grid

    def overlooked(self, level, width, seed):
        return 0.0

    with_params = expectation = fingerprint = lambda self: None


@pytest.mark.slow
@pytest.mark.parametrize("bias", [-0.05, 0.05])
def test_an_error_that_cannot_be_refined_widens_the_bracket(bias):
    result = pb.robustness(Biased(bias), delta=1e-3)
    assert result.lower <= ROOT <= result.upper < result.lower + 0.25
    assert result.stopped == "approximation"
    assert "Allows for" in pb.summary(result)


@pytest.mark.slow
def test_refinement_goes_on_until_the_width_is_met():
    result = pb.robustness(Biased(0.05, steps=9), delta=1e-3)
    assert result.lower <= ROOT <= result.upper <= result.lower + 0.01


@pytest.mark.slow
def test_a_doubt_opens_the_bracket_and_says_why():
    result = pb.robustness(Biased(0.0, doubtful_from=0.2))
    assert (result.lower, result.upper, result.status) == (0.1875, 1, "undecided")
    assert "Who knows." in pb.summary(result)
    assert pb.robustness(Biased(0.0, doubtful_from=0.6)).stopped == "width"
