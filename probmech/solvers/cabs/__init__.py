"""The paper's continuum-armed bandit solver."""
