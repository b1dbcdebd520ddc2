"""Exact gains and their derivatives, on the flat vectors of `Equations`."""

import itertools

import numpy as np

from probmech.game.reasoning import ByRole
from probmech.policies.equilibrium.equations import Equations
from probmech.protocol import Floats


class ExactGains:
    """Where each agent faces one other, the gains are affine, and one matrix serves every point."""

    def __init__(self, equations: Equations) -> None:
        exact = equations.view.situation.exact
        assert exact
        self._equations, self._exact = equations, exact
        self._is_affine = all(map(exact.is_linear, equations.scales))
        if self._is_affine:
            nobody = np.zeros(equations.size)  # what is left is due to roles that play as desired
            self._base, self._matrix = self._gains(nobody), self._derivatives(nobody)
            # Role by role, so that mirrored roles round alike and dynamics stay symmetric.
            self._blocks = [
                (theirs, own, np.ascontiguousarray(self._matrix[theirs, own]))
                for theirs, own in itertools.product(equations.slices.values(), repeat=2)
                if self._matrix[theirs, own].any()
            ]

    def __call__(self, probabilities: Floats) -> Floats:
        if not self._is_affine:
            return self._gains(probabilities)
        found = self._base.copy()
        for theirs, own, block in self._blocks:
            found[own] += probabilities[theirs] @ block
        return found

    def derivatives(self, probabilities: Floats) -> Floats:
        """Over (probability, gain). The caller must not change them."""
        return self._matrix if self._is_affine else self._derivatives(probabilities)

    def _tables(self, probabilities: Floats) -> ByRole:
        equations = self._equations
        return ByRole(
            equations.table(probabilities, role) if role in equations.scales else desired
            for role, desired in enumerate(equations.view.desired)
        )

    def _gains(self, probabilities: Floats) -> Floats:
        policy, scales = self._tables(probabilities), self._equations.scales
        return np.concatenate([self._exact.gains(role, policy) / scales[role] for role in scales])

    def _derivatives(self, probabilities: Floats) -> Floats:
        equations, policy = self._equations, self._tables(probabilities)
        found = np.zeros((equations.size, equations.size))
        for role, scale in equations.scales.items():
            for top, other, left, block in self._exact.derivatives(role, policy):
                if other in equations.scales:
                    own = found[equations.slices[other], equations.slices[role]].T
                    own[top : top + len(block), left : left + block.shape[1]] += block / scale
        return found
