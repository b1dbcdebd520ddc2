import pytest

import probmech as pb


def noisy(root):
    def simulate(rng, gamma, size):
        return root - gamma + rng.uniform(-0.5, 0.5, size)

    return pb.simulator_margin(simulate, bounds=(-2, 2))


@pytest.mark.parametrize("method", ["betting", "cabs"])
@pytest.mark.parametrize(("gamma_max", "width"), [(0.01, 0.01), (1e-4, 0.01), (0.1, 0.5), (1, 1)])
def test_a_range_no_wider_than_the_bracket_is_still_decided(method, gamma_max, width):
    options = {"method": method, "gamma_max": gamma_max, "width": min(width, 1), "delta": 0.001}
    holding = pb.robustness(noisy(gamma_max + 0.3), **options)
    assert (holding.status, holding.lower) == ("holds", gamma_max)
    failing = pb.robustness(noisy(-0.3), **options)
    assert failing.upper <= gamma_max
    assert failing.status != "undecided"
