"""The incentive margin."""
