"""Exact means of a declared margin, and what can be read from them."""
