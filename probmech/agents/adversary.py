"""Faulty agents who do whatever hurts most."""

from typing import NoReturn

from probmech.protocol import ModelError


def worst_case(own_type: object, gamma: object) -> NoReturn:
    """Each agent is faulty with probability gamma. Together, the faulty do whatever hurts most.

    They see the whole world and what the honest agents do, but neither the mechanism's own noise
    nor the focal agent's action. Each constraint meets the attack that is worst for it. So R is a
    floor under that of every model in which an independent share gamma departs from the strategy.

    Pass it to a margin as it is, or in a dict as the agent of some roles.

    Examples
    --------
    >>> import probmech as pb
    >>> game = pb.mechanisms.output_agreement_game(pb.worlds.HiddenState(prior=0.3))
    >>> round(float(pb.robustness(pb.incentive_margin(game, pb.agents.worst_case)).upper), 6)
    0.136364
    """
    raise ModelError(
        "pb.agents.worst_case has no behaviour of its own: what it does depends on the constraint "
        "that it attacks. Pass it directly to pb.incentive_margin, pb.performance_margin or "
        "pb.exploitability. It cannot be combined, tabulated or fitted."
    )
