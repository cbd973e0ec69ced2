"""`hide=True`: redraw each value under the target batch, by a hurdle model of each gene given the state."""
