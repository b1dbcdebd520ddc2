"""Warm CPU-seconds of a logit equilibrium, beside pygambit's, in games with many actions.

    python benchmarks/equilibrium.py

Each side has the game already. probmech follows the branch from the Nash equilibrium down to a
precision of 1 over the range of the payoffs, and its time includes tracing the game again. pygambit
follows it the other way: to the Nash equilibrium, or only up to a precision of 100 over the range.
"Apart" is the largest difference in a probability. Past a fold, the branches may differ.
A time of nan means that pygambit did not reach the end of the branch.
"""

import multiprocessing
import time

import numpy as np
import pygambit

import probmech as pb

REPEATS = 3
PATIENCE = 60  # seconds for all of pygambit's runs along a whole branch
AGENT = pb.agents.logit_equilibrium()


def travelers_dilemma(claims, reward=5):
    own, other = np.indices((claims, claims))
    payoffs = np.minimum(own, other) + reward * np.sign(other - own)
    return payoffs * 1.0, payoffs.T * 1.0


def bertrand(prices):
    own, other = np.indices((prices, prices))
    payoffs = own * (1 + np.sign(other - own)) / 2 * (1 - own / prices / 2)
    return payoffs, payoffs.T


def random_game(size, seed):
    return tuple(np.random.default_rng(seed).random((2, size, size)))


GAMES = {
    "traveler's dilemma, 50": travelers_dilemma(50),
    "traveler's dilemma, 121": travelers_dilemma(121),
    "Bertrand, 50": bertrand(50),
    "Bertrand, 80": bertrand(80),
    **{
        f"random {size} x {size}, seed {seed}": random_game(size, seed)
        for size, seed in [(50, 0), (50, 1), (100, 0)]
    },
}


def best_of(call):
    times = []
    for _ in range(1 + REPEATS):
        start = time.process_time()
        found = call()
        times.append(time.process_time() - start)
    return min(times[1:]), found


def first_player(game, found):
    return [p for _, p in found.profile[next(iter(game.players))]]


def whole_branch(payoffs):
    """pygambit's time, and the Nash equilibrium at the end."""
    game = pygambit.StrategicGame.from_arrays(*payoffs)
    seconds, branch = best_of(lambda: pygambit.qre.logit_solve_branch(game))
    end = np.array([[p for _, p in branch[-1].profile[player]] for player in game.players])
    nash = np.where(end > 1e-4, end, 0)
    return seconds, nash / nash.sum(1, keepdims=True)


def compare(payoffs):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            whole, nash = pool.apply_async(whole_branch, (payoffs,)).get(PATIENCE)
        except multiprocessing.TimeoutError:
            whole, nash = np.nan, [0, 0]  # an equilibrium of the games that are not random
    theirs = pygambit.StrategicGame.from_arrays(*payoffs)
    precisions = np.array([1, 10, 100]) / np.ptp(payoffs)
    part, expected = best_of(lambda: pygambit.qre.logit_solve_lambda(theirs, precisions.tolist()))
    game = pb.mechanisms.matrix_game(*payoffs, desired=nash)
    ours, found = best_of(
        lambda: pb.action_probs(game, AGENT, 1 / (1 + precisions), role="player 0")
    )
    apart = abs(found[:, 0] - [first_player(theirs, own) for own in expected]).max()
    return ours, whole, part, apart


if __name__ == "__main__":
    print(f"{'':28} probmech pygambit  ratio  up to 100  ratio    apart")
    for name, payoffs in GAMES.items():
        ours, whole, part, apart = compare(payoffs)
        times = f"{ours:9.3f}{whole:9.3f}{whole / ours:7.1f}{part:11.3f}{part / ours:7.1f}"
        print(f"{name:28}{times}{apart:9.0e}", flush=True)
