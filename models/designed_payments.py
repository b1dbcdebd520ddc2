"""How much more robust could peer prediction be, for the same money?

    probmech run models/designed_payments.py
    probmech run models/designed_payments.py --set path=joint_distributions.json --workers 4

Each of the nine mechanisms of Hu, Zhang and Li (2019) is set against the best table of payments
that sees as many peers. The table keeps within the mechanism's own range of payments, pays no more
on average, and gives honesty the same lead when nobody errs. Where the mechanism also reads reports
on other tasks, the table sees one such report.

With a path, as for peer_grading.py, it designs a table of payments for each question instead. That
pays from 0 to 1 and no more on average than output agreement, and gives honesty a lead of `lead`.
"""

import functools
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import xarray as xr
from tqdm import tqdm

import probmech as pb
from probmech import plotting
from probmech.agents import bad_mouther, rational
from probmech.game.bounds import resolve

try:  # as a study, or as part of the package of models
    import peer_grading
    import peer_prediction
except ImportError:
    from models import peer_grading, peer_prediction

BITS = pb.Finite([0, 1])
# The peers whose reports a payment reads, and whether it reads any on another task.
SEES = {"JF09": (3, 0), "RF15-m3": (3, 1), "RF15-m10": (10, 1), "DGMS-task": (1, 1)}
SEES["DGMS-strategy"] = 1, 1
ROUNDING = 1e-9  # lets a mechanism's own table meet its own lead and pay
SCALARS = ["lower", "upper", "status", "best_possible"]


def own_pay(types, paid):
    return (paid["peer"] if isinstance(paid, dict) else paid)[0]


def mean_pay(types, paid):
    return (paid["peer"] if isinstance(paid, dict) else paid).mean()


def least_mean(margin, seed):
    """Of its constraints, when nobody errs. It is estimated if the game is too large to count."""
    curve = pb.margin_curve(margin, 0, method="auto", draws=10**6, seed=seed)
    return curve.margin_mean.min().item()


def table_game(world, peers, strangers, bounds):
    """Pay by (the stranger's report, own report, how many of the peers report 1)."""

    def signals(*, prior, accuracy):
        found = {"peer": world.group(peers + 1, 0, prior=prior, accuracy=accuracy)}
        if strangers:
            sees_one = world.joint(prior=prior, accuracy=accuracy)[1].sum()
            found["stranger"] = numpyro.sample("stranger", dist.Bernoulli(sees_one).expand([1]))
        return found

    def pay(reports, *, table):
        own, other = reports["peer"], reports["stranger"][0] if strangers else 0
        unpaid = {"stranger": jnp.full(1, bounds[0])} if strangers else {}
        return {"peer": table[other, own, own.sum() - own]} | unpaid

    sizes = {"peer": peers + 1} | ({"stranger": 1} if strangers else {})
    return pb.Game(
        world=signals,
        mechanism=pay,
        utility=lambda types, paid: paid,
        utility_bounds=bounds,
        roles={name: pb.Role(n, types=BITS, actions=BITS) for name, n in sizes.items()},
        params={**world.params, "table": np.full((1 + strangers, 2, peers + 1), bounds[0])},
        symmetric=True,
        focal={"peer": [0]},
    )


def designed(game, lead, pay, bounds, agent=bad_mouther, **incentives):
    """The margins of a table that matches a lead for honesty and an expected pay."""
    budgeted = game.replace(params={**game.params, "pay": pay})
    return [
        pb.incentive_margin(game, agent, **incentives),
        pb.incentive_margin(game, rational, epsilon=-lead, **incentives),
        pb.performance_margin(
            budgeted, rational, mean_pay, at_most=lambda *, pay: pay, bounds=bounds
        ),
    ]


def against(name, world, seed):
    """One mechanism's R, and that of the table that matches it."""
    game = peer_prediction.GAMES[name](world)
    bounds = tuple(map(float, resolve("bounds", game.utility_bounds, game.params)))
    options = {}
    if name == "DGMS-strategy":
        options = {"deviations": pb.mechanisms.signal_maps(2), "ex_ante": True}
    if name == "DGMS-task":  # in this reading, the reports on other tasks are truthful
        options = {"agent": {"peer": bad_mouther}}
    margin = peer_prediction.declare(name, world)
    lead = least_mean(margin, seed)
    pay = least_mean(
        pb.performance_margin(game, rational, own_pay, threshold=0, bounds=bounds), seed
    )
    own = pb.robustness(margin, seed=seed)
    found = xr.Dataset({"own_lower": own.lower, "own_upper": own.upper, "lead": lead, "pay": pay})
    if lead <= 0:  # it fails even when nobody errs, so there is no lead to match
        return found.assign(lower=np.nan, upper=np.nan, status="", best_possible=np.nan)
    table = table_game(world, *SEES.get(name, (1, 0)), bounds)
    margins = designed(table, lead - ROUNDING, pay + ROUNDING, bounds, **options)
    return found.assign(pb.design(margins, {"table": bounds})[SCALARS])


def paper(names, prior, accuracy, seed):
    if not set(names) <= set(peer_prediction.GAMES):
        raise ValueError(f"mechanism must be among {list(peer_prediction.GAMES)}, got {names!r}.")
    world = pb.worlds.HiddenState(prior, accuracy)
    result = xr.concat([against(name, world, seed) for name in names], "mechanism")
    return result.assign_coords(mechanism=names).assign_attrs(source=repr(world))


@functools.cache
def grading_margins(scores):
    """A table's, starting at output agreement. Questions with as many scores share them."""

    def pay(reports, *, table):
        return table[reports, reports[::-1]]

    world = pb.worlds.JointSignals(np.ones((scores, scores)))
    agreement = pb.mechanisms.output_agreement_game(world)
    game = agreement.replace(mechanism=pay, params={**world.params, "table": np.eye(scores)})
    return designed(game, 0.0, 1.0, (0, 1))


def question(joint, lead):
    """Output agreement's R on one question, and the best table's."""
    robust, leading, budget = (m.with_params(joint=joint) for m in grading_margins(len(joint)))
    own = pb.robustness(robust)
    budget = budget.with_params(pay=np.trace(joint) + ROUNDING)
    best = pb.design([robust, leading.with_epsilon(-lead), budget], {"table": (0, 1)})
    return best[SCALARS].assign(own_lower=own.lower, own_upper=own.upper, scores=len(joint))


def grading(path, lead, executor):
    joints = [world.params["joint"] for _, world in peer_grading.read_questions(str(path))]
    apply = map if executor is None else getattr(executor, "get_executor", lambda: executor)().map
    designs = apply(question, joints, [lead] * len(joints))
    result = xr.concat(list(tqdm(designs, total=len(joints), disable=None)), "question")
    return result.drop_attrs().assign_attrs(source=Path(path).name, lead=lead)


def study(
    mechanism=tuple(peer_prediction.GAMES),
    prior=0.3,
    accuracy=0.8,
    path=None,
    lead=0.01,
    seed=0,
    executor=None,
):
    if path is not None:
        return grading(path, lead, executor)
    return paper(np.atleast_1d(mechanism).tolist(), prior, accuracy, seed)


def summary(result):
    if "question" in result.dims:
        return grading_summary(result)
    rows = []
    for name in result.mechanism.values:
        row = result.sel(mechanism=name)
        brackets = ["-", "-"]
        if row.lower.notnull():
            gain = plotting.bracket(row.lower - row.own_upper, row.upper - row.own_lower, 3)
            brackets = [plotting.bracket(row.lower, row.upper, 3), gain]
        own = plotting.bracket(row.own_lower, row.own_upper, 3)
        rows.append([name, f"{row.pay.item():.4g}", f"{row.lead.item():.4g}", own, *brackets])
    header = ["mechanism", "pay", "lead", "its R", "the best table's R", "gain"]
    return f"Against bad-mouthers, in {result.source}\n{plotting.table(header, rows)}"


def grading_summary(result):
    rows = []
    for name, group in ("fails at 0", result.own_upper == 0), ("works", result.own_upper > 0):
        lower = result.lower.values[group]
        works = lower[lower > 0]
        median = f"{np.median(works):.4f}" if len(works) else "-"
        rows.append([name, f"{len(lower):,}", f"{len(works):,}", median])
    header = ["output agreement", "questions", "a designed table works", "its median R"]
    title = (
        f"Tables with a lead of {result.lead:g} for honesty, against bad-mouthers: {result.source}"
    )
    return f"{title}\n{plotting.table(header, rows)}"


def plot(result):
    figure, ax = plotting.canvas()
    if "question" in result.dims:
        for index, (name, ends) in enumerate(
            [("output agreement", "own_lower"), ("designed table", "lower")]
        ):
            levels = np.sort(result[ends].values[result[ends].values > 0])
            share = 100 * np.arange(len(levels), -1, -1) / result.sizes["question"]
            ax.step([0, *levels], share, where="post", color=plotting.colour(index), label=name)
        ax.set(xlabel="share γ of graders who give the lowest score", xlim=(0, 1), ylim=(0, 100))
        ax.set(ylabel="questions on which honesty still pays (%)")
    else:
        at = np.arange(result.sizes["mechanism"])
        ax.hlines(at, result.own_lower, result.lower, color="0.7", zorder=1)
        ax.plot(
            result.own_lower,
            at,
            "o",
            ms=9,
            mfc="white",
            color=plotting.colour(0),
            label="the mechanism",
        )
        ax.plot(result.lower, at, "o", color=plotting.colour(1), label="the best table")
        ax.set_yticks(at, result.mechanism.values)
        ax.set(
            xlabel="robustness R against bad-mouthers", xlim=(0, 1.03), ylim=(len(at) - 0.5, -0.5)
        )
        ax.set_title("For the same pay and the same lead for honesty")
    plotting.legend(ax)
    return figure
