"""Every tuned number of the default method, with its reason. None is in the data's units."""

# Which assumption composition="auto" takes
CELL_DROPOUT = 0.25  # a gene seen in one sample is zero in another this often in cells, and less in bulk RNA-seq
FEWEST_CELLS = 100  # fewer samples can't show which states the batches share
LARGE_BATCH = 500  # no designed experiment has runs this large
LARGE_SPARSE_BATCH = 150  # nor has a sequencing run, so deeply sequenced cells are found too
FEWEST_BRIDGES = 3  # fewer materials, such as one pool, can't show how a batch's effect varies between samples

# Genes
ABSENT_DETECTIONS = 5  # a batch with no detection where this many are due has a chance of exp(-5), under 1%
ABSENT_SHARE = 0.05  # a gene absent from fewer of the samples is still corrected in the other batches
NEAR_LIMIT = 4.0  # within this factor of the least value that is detected, a value could as well have been missed
RANK = 30  # latent dimensions; the field's habit, past which components are mostly noise
TREND_DEGREE = 3  # a cubic in a gene's level follows background at one end and saturation at the other

# Batches of the same composition
OUTSIDE_DRAWS = 60  # genes are correlated, so all that lies outside the leading axes weighs as this many draws
AXIS_SCALES = ((1.0, 0.8), (30.0, 0.2))  # scale and weight: an effect picks a few axes, not all alike
ODD_SAMPLE = 3.0  # a sample with this times the median residual SD is spoilt, and tells nothing of its batch's spread
EFFECT_ODDS = 9.0  # of some effect against none, beforehand: real batches nearly always differ a little
FOLDS = 8  # to measure each axis's variance on samples that didn't choose it
NOISE_ROWS = 300  # residuals that give the axes; with more samples than this, little is shrunk anyway
PERMUTATIONS = 40  # give a null's mean and variance, not its tail, so few are enough
SPREAD_FLOOR = 0.1  # of a gene's pooled spread, added to a batch's, so that tied values give no endless ratio
