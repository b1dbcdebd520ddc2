"""Agents that choose better actions more often: logit response and logit equilibrium."""

from collections.abc import Callable
from typing import Any

from probmech.agents.responses import Option, against_desired, option
from probmech.core.validation import number
from probmech.game.policy import PolicyAgent, StrategicAgent
from probmech.game.reasoning import Policy, Reasoner

EQUILIBRIUM_TABLES = 150  # to follow a branch on estimated utilities


def _logit_agent(solve: Callable[..., Policy], scale: Option, tables: int) -> PolicyAgent:
    if not callable(scale):  # a fit reports it
        vars(solve)["precision"] = lambda gamma: (1 - gamma) / (gamma * scale)
    return StrategicAgent(solve, (scale,), tables)


def logit_response(*, scale: Option = 1.0) -> PolicyAgent:
    """Make an agent that expects desired play, and picks each action with odds exp(λ utility).

    The precision is λ = (1 - gamma) / (gamma * scale). Play is as desired at gamma = 0. On an
    `Interval` of actions the odds are a density.

    Parameters
    ----------
    scale
        A utility: at gamma = 0.5, an action that is worth this much more is e times as likely.
        Multiplying it and all utilities by the same number changes nothing. It may be a function
        of the parameters.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.5))
    >>> pb.action_probs(game, pb.agents.logit_response(), 0.5).round(3).tolist()
    [[0.589, 0.411], [0.411, 0.589]]
    """
    scale_at = option(number, "scale", scale, 0, above=True)

    def logit_response(view: Reasoner, gamma: float) -> Policy:
        if gamma in (0, 1):
            return view.uniform if gamma else view.desired
        return view.logit(against_desired(view), scale_at(view.params) * gamma / (1 - gamma))

    return _logit_agent(logit_response, scale, 1)


def logit_equilibrium(*, scale: Option = 1.0) -> PolicyAgent:
    """Make agents who play a logit response to each other: a quantal response equilibrium.

    Of the equilibria, it follows the branch that starts at the desired strategy, also where that
    turns unstable. Where the branch ends, play jumps as logit dynamics would. A result's notes
    give both levels. Where no equilibrium is found it raises `ModelError`.

    In a dict of agents, the roles that have a logit equilibrium respond to each other, each with
    its own scale. They expect the other roles to play as desired.

    Parameters
    ----------
    scale
        As for `logit_response`.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.5))
    >>> float(pb.action_probs(game, pb.agents.logit_equilibrium(), 0.1)[0, 0].round(6))
    0.947995
    """

    def logit_equilibrium(view: Reasoner, gamma: float) -> Policy:
        if gamma in (0, 1):
            return view.uniform if gamma else view.desired
        return view.logit_equilibrium(logit_equilibrium, gamma)

    solve: Any = logit_equilibrium
    solve.scale_at = option(number, "scale", scale, 0, above=True)
    return _logit_agent(solve, scale, EQUILIBRIUM_TABLES)
