"""The default method, on tensors. `fit.py` lists its steps, and docs/method.md explains them."""
