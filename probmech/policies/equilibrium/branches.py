"""Choose how to follow a branch."""

from probmech.policies.equilibrium.equations import Equations
from probmech.policies.equilibrium.estimated_branch import EstimatedBranch
from probmech.policies.equilibrium.exact_branch import ExactBranch

MAX_DENSE = 2048  # unknowns, for a Jacobian

Branch = ExactBranch | EstimatedBranch


def branch_of(equations: Equations) -> Branch:
    is_exact = equations.view.situation.exact and equations.size <= MAX_DENSE
    return ExactBranch(equations) if is_exact else EstimatedBranch(equations)
