"""Bulk samples: remove the posterior mean of the unwanted part of a linear model. `fit.py` lists the steps."""
