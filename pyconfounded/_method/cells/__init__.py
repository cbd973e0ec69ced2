"""Cells: align their latent states, then correct each gene by a hurdle model given the state."""
