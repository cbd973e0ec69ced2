"""Model formats 1 and 2. This code is frozen: it applies a model as its release did, and no fit imports it."""
