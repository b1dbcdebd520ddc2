"""Agents that choose better actions more often: logit response and logit equilibrium."""

from probmech.agents.branch import Branch, NoEquilibrium
from probmech.agents.responses import against_desired, kept, logit
from probmech.core.validation import number
from probmech.game.policy import PolicyAgent, View
from probmech.protocol import Floats, ModelError

SENTENCES = {
    "adrift": "The desired strategy is not clearly a strict equilibrium, so the branch of logit "
    "equilibria is the one to which logit dynamics lead from it at γ = {:.3g}.",
    "unstable": "The logit equilibrium turns unstable at γ = {:.6g}: people who adjusted to each "
    "other would drift away from it.",
    "stable": "The logit equilibrium is unstable just below γ = {:.6g}, and stable above.",
    "ends": "A branch of logit equilibria ends at γ = {:.6g}, where play jumps to the equilibrium "
    "to which logit dynamics lead.",
}
UNCERTAIN = (
    "With estimated utilities, such levels are rough, and a branch can end where that of a "
    "symmetric game only turns unstable. Past them, play may be far from that of the exact game."
)


def _note_errors(view: View, scale: float, residual: float = 0.0) -> None:
    """Say where estimates are too rough. Log odds are off by their error times the precision."""
    if view.precision and (error := 2 * view.error + residual):
        view.note(
            f"Errors in the estimated utilities can change the odds of an action by a tenth at "
            f"γ = {error / (error + scale / 10):.2g}, and by more below. Under "
            f"γ = {error / (error + scale):.2g} they can decide what is played; a larger scale= "
            "lowers both levels."
        )


def logit_response(*, scale: float = 1.0) -> PolicyAgent:
    """Make an agent that expects desired play, and picks each action with odds exp(λ utility).

    The precision is λ = (1 - gamma) / (gamma * scale). Play is as desired at gamma = 0.

    Parameters
    ----------
    scale
        A utility: at gamma = 0.5, an action that is worth this much more is e times as likely.
        Multiplying it and all utilities by the same number changes nothing.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.5))
    >>> pb.action_probs(game, pb.agents.logit_response(), 0.5).round(3).tolist()
    [[0.589, 0.411], [0.411, 0.589]]
    """
    scale = number("scale", scale, 0, above=True)

    def logit_response(view: View, gamma: float) -> Floats:
        if gamma in (0, 1):
            return view.uniform if gamma else view.desired
        _note_errors(view, scale)
        return logit(against_desired(view), scale * gamma / (1 - gamma))

    return PolicyAgent(logit_response)


def logit_equilibrium(*, scale: float = 1.0) -> PolicyAgent:
    """Make agents who play a logit response to each other: a quantal response equilibrium.

    Of the equilibria, it follows the branch that starts at the desired strategy, also where that
    turns unstable. Where the branch ends, play jumps as logit dynamics would. A result's notes
    give both levels. Where no equilibrium is found it raises `ModelError`.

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
    scale = number("scale", scale, 0, above=True)

    def logit_equilibrium(view: View, gamma: float) -> Floats:
        if gamma in (0, 1):
            return view.uniform if gamma else view.desired
        temperature = scale * gamma / (1 - gamma)
        try:
            branch = kept(view, Branch, lambda: Branch(view))
            policy = branch.at(temperature)
        except NoEquilibrium:
            raise ModelError(
                f"The logit equilibrium did not converge at gamma = {gamma:.6g} (precision "
                f"{1 / temperature:.3g}). Use a larger scale=, coarser grids of types and actions, "
                "or logit_response, which needs no fixed point."
            ) from None
        view.note(
            "The logit equilibrium follows the branch from the desired strategy; the residual in "
            f"its utilities is at most {branch.equations.tolerance:.1g}."
        )
        _note_errors(view, scale, branch.equations.tolerance)
        for kind, reached in branch.passed(temperature):
            level = reached / (reached + scale)
            view.note(SENTENCES[kind].format(level))
            if view.precision and kind != "adrift":
                view.note(UNCERTAIN)
        return policy

    return PolicyAgent(logit_equilibrium)
