"""Logit equilibria, along the branch that starts at the desired strategy."""
