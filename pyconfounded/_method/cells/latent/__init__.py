"""Batches of different composition: find the states that they share, and align those. See docs/method.md."""
