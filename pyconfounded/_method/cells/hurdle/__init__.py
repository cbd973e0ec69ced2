"""Each gene given the latent state: a chance of being detected, and a level when it is. See docs/method.md."""
