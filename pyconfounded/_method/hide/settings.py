"""The tuned numbers of `hide=True`."""

FEW_MOLECULES = 10.0  # up to this many times the least value of a cell, a gene could as well have been missed in it
OFFSET_PRIOR = 4.0  # what a batch of this many cells shows of its shape is halved

# Precisions of the ridge priors, in samples
FREE_PRECISION = 0.01  # intercepts and design columns are hardly shrunk
BATCH_PRECISION = 0.025  # nor are the batch terms, which are shrunk afterwards by their noise
LATENT_PRECISION = 0.1
CLUSTER_PRECISION = 1.5  # clusters add only the bends that the latent axes miss
HALF_EMPIRICAL = 200.0  # with this many values a gene's scores are half their quantiles and half a straight line
SHAPE_KNOTS = 32  # enough to follow two modes
SHAPE_NOISE = 0.1, 0.6  # of its noise stays in a rare gene, whose noise shows in its detection anyway, and a full one
LEAN = 0.75  # of the way to the deepest batch; short of it, so that no cell type's noise carries a gene past it
LEAN_SPREAD = 0.4, 1.0  # SDs of a gene's logit between batches, over which leaning sets in
LEAN_RATE = 0.17, 0.37  # and likewise its detection rates
