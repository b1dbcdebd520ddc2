"""Observed play, from users' arrays, tables and files to checked rows."""
