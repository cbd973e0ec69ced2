"""The study of LASSO optimizers, on arrays."""
