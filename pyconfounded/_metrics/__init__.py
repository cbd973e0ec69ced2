"""Measures of a correction and of a design, on arrays."""
