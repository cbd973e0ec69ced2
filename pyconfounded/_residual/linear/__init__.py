"""Batches of the same composition: remove the posterior mean of each batch's effect. See docs/method.md."""
