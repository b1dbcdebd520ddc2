"""Would paying these crowd workers for agreement keep an honest one honest?

    probmech run models/crowd_labels.py --set path=labels.csv

The file has a row for each label, with the columns item, worker and label; the settings of those
names pick other columns, and gold= names one with true labels, for some items or all. Labels are 0
and 1 unless labels= lists them, lowest first. Without a path, the study runs on a simulated crowd.

It fits a level for each worker, the share of each true label and the workers' accuracy. Then it
asks, for each posterior draw, whether output agreement survives a rival from that crowd.
"""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import xarray as xr

import probmech as pb

AGENTS = {"bad_mouther": pb.agents.bad_mouther, "trembling": pb.agents.trembling}


def simulated_crowd(items=200, workers=20, each=8):
    """Workers who see the truth 85% of the time, and bad-mouth a fifth of the time on average."""
    rng = np.random.default_rng(0)
    levels, truth = rng.beta(1, 4, workers), rng.random((items, 1)) > 0.3
    who = rng.random((items, workers)).argsort(axis=1)[:, :each]
    seen = truth ^ (rng.random(who.shape) > 0.85)
    labels = seen & (rng.random(who.shape) > levels[who])
    columns = np.arange(items).repeat(each), who.ravel(), labels.ravel().astype(int)
    return pd.DataFrame(dict(zip(["item", "worker", "label"], columns, strict=True)))


def game_and_priors(count):
    """The priors keep accuracy above chance, so that hidden labels cannot swap their names."""
    if count < 2:
        raise ValueError("labels must list two or more, lowest first, as in --set labels=bad,good.")
    world = pb.worlds.HiddenState(prior=0.5 if count == 2 else np.full(count, 1 / count))
    prior = dist.Beta(2, 2) if count == 2 else dist.Dirichlet(np.full(count, 2.0))
    priors = {"prior": prior, "accuracy": dist.Uniform(1 / count, 1)}
    return pb.mechanisms.output_agreement_game(world), priors


def study(
    path: str = "",
    item: str = "item",
    worker: str = "worker",
    label: str = "label",
    gold: str = "",
    labels=(),
    agent: str = "bad_mouther",
    vary=True,
    draws=1000,
    seed=0,
    executor=None,
):
    if agent not in AGENTS:
        raise ValueError(f"agent must be one of {list(AGENTS)}, got {agent!r}.")
    game, priors = game_and_priors(len(labels) or 2)
    ignored = dict.fromkeys(["agent", "type", "weight"])
    columns = {"round": item, "subject": worker, "action": label, **ignored}
    fitted = pb.fit(
        game,
        AGENTS[agent],
        path or simulated_crowd(),
        columns=columns | ({"state": gold} if gold else {}),
        labels=labels or None,
        priors=priors,
        vary=vary,
        draws=draws,
        seed=seed,
    )
    margin = pb.incentive_margin(game, AGENTS[agent], focal=[0])
    verdict = pb.posterior_robustness(margin, fitted, seed=seed, executor=executor)
    source = xr.Dataset(attrs={"source": str(path or "a simulated crowd"), "agent": agent})
    return xr.DataTree.from_dict({"/": source, "fit": fitted, "verdict": verdict})


def summary(result):
    return "\n\n".join(
        [
            f"Output agreement against {result.attrs['agent']} workers: {result.attrs['source']}",
            pb.summary(result["verdict"].to_dataset()),
            "The fit behind it:",
            pb.summary(result["fit"]),
        ]
    )


def plot(result):
    levels = result["fit/posterior"].get("gamma_subject")
    if levels is None:
        return pb.plot(result["verdict"].to_dataset())
    figure, (left, right) = pb.plotting.panels(1, 2, size=(11, 4.5))
    left.hist(levels.mean(["chain", "draw"]), np.linspace(0, 1, 21), color=pb.plotting.colour(0))
    left.set(xlabel="a worker's level (posterior mean)", ylabel="workers", xlim=(0, 1))
    left.locator_params(axis="y", integer=True)
    pb.plot(result["verdict"].to_dataset(), ax=right)
    return figure
