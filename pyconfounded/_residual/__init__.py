"""The default method, on tensors. docs/method.md explains the design."""
