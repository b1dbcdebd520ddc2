"""From a user's NumPyro functions to a pure program, and its compilation."""
