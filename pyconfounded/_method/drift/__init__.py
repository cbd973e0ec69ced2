"""Drift along the run order, and what pooled controls show to be technical."""
