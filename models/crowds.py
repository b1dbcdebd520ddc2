"""How does robustness change from 3 voters to 1,001?

    probmech run models/crowds.py

A share gamma of a jury vote 0 whatever they saw. The verdict survives about 0.3 at any size. The
jurors' incentives shrink as 1 / n: a vote counts only when the rest are tied, and in a large jury a
tie among biased voters says more about the state than one's own signal does. Paying for agreement
with the majority makes every vote count, and those incentives grow with the size.
"""

import jax.numpy as jnp

import probmech as pb
from probmech.mechanisms import jury_game, right_verdict

SIZES = (3, 5, 11, 25, 51, 101, 301, 1001)


def pay_for_joining_the_majority(votes):
    """1 for agreeing with most of the others, and 1/2 if they are tied."""
    agreeing = jnp.where(votes, votes.sum(), len(votes) - votes.sum()) - 1
    return (jnp.sign(2 * agreeing - (len(votes) - 1)) + 1) / 2


def study(voters=SIZES, accuracy=0.7, seed=0, executor=None, **options):
    agent = pb.agents.constant(0)

    def build(claim, voters):
        world = pb.worlds.HiddenState(accuracy=accuracy, n=voters)
        jury = jury_game(world)
        if claim == "the jury beats one juror":
            return pb.performance_margin(
                jury, agent, right_verdict, threshold=accuracy, bounds=(0, 1)
            )
        if claim == "sincere voting pays":
            return pb.incentive_margin(jury, agent)
        paid = jury.replace(
            mechanism=pay_for_joining_the_majority,
            utility=lambda signals, pay: pay,
            params=world.params,
            symmetric=True,
        )
        return pb.incentive_margin(paid, agent)

    claims = ["the jury beats one juror", "sincere voting pays", "it pays if agreement is paid"]
    grid = {"claim": claims, "voters": voters}
    return pb.sweep(build, grid, seed=seed, executor=executor, **options)


def plot(result):
    figure = pb.plot(result, x="voters", heatmap=False)
    figure.axes[0].set(
        xscale="log", yscale="log", ylim=(None, 1.3), xlim=result.voters[[0, -1]] * [0.8, 1.25]
    )
    return figure
