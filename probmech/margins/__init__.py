"""Margins: the constraints whose means a solver tests."""
