"""Evaluate a jaxpr for a batch of draws, with the batch on the last axis."""
