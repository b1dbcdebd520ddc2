"""Mechanisms that pay for reports which nobody can check."""
