"""What every layer shares: the design, matrices, scales, files and messages."""
