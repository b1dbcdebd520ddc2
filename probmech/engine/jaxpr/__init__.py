"""Questions about a jaxpr, and repairs that make its arithmetic NumPy's."""
