"""Refusals of models that would run without complaint and give a wrong number."""
