"""Single cells: align their states, then divide out each batch's capture of each gene. `fit.py` lists the steps."""
