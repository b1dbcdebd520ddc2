"""The default solver: anytime-valid sequential tests by betting (e-values)."""
