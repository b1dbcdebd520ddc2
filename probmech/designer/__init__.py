"""Choosing a mechanism's parameters: by linear programming where that is exact, else by search."""
