"""The solvers that the paper compares its own with."""
