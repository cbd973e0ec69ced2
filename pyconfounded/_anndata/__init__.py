"""Take inputs out of an AnnData, and record results in it."""
