"""Numerical building blocks on tensors, which know nothing of batches or genes."""
