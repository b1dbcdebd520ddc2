"""The search for the types and deviations that break an incentive first."""
