"""The default method's tuned numbers, each with its reason. None is in the data's units."""

# Which model
CELL_DROPOUT = 0.25  # a gene seen in one sample is zero in another this often in cells, and less in bulk RNA-seq
CELL_LIBRARY = 6000  # molecules; a droplet holds fewer, and even a bulk panel far more
FAMILY_ROWS = 2000  # enough to measure that
FAMILY_VALUES = 2**24
FEWEST_BRIDGES = 3  # fewer materials, such as one pool, can't show how a batch's effect varies between samples

# Genes
ABSENT_DETECTIONS = 5  # a batch with no detection where this many are due has a chance of exp(-5), under 1%
ABSENT_SHARE = 0.05  # a gene absent from fewer of the samples is still corrected in the other batches
NEAR_LIMIT = 4.0  # within this factor of the least value that is detected, a value could as well have been missed
FEW_MOLECULES = 10.0  # up to this many times the least value of a cell, a gene could as well have been missed in it
RANK = 30  # latent dimensions; the field's habit, past which components are mostly noise
TREND_DEGREE = 3  # a cubic in a gene's level follows background at one end and saturation at the other

# The bulk model
ON_OFF_SEPARATION = 7.0  # SDs between a gene's low and high values; halving a normal gene gives under 3
STRAY_AT_FLOOR = 0.02  # with this share of a gene's values at the floor, its target leans halfway to them
TYPES = 3  # along the gap between batches: one that each has more of, and the rest between them
POOLED_SHARES = 0.2  # of a batch's shares of types are those of all, as a type of one batch alone is a shift
CLEAR_ODDS = 20.0  # of an effect, for each batch that had a chance to show one, from which it is reported as found
OUTSIDE_DRAWS = 60  # genes are correlated, so all that lies outside the leading axes weighs as this many draws
AXIS_SCALES = ((1.0, 0.8), (30.0, 0.2))  # scale and weight: an effect picks a few axes, not all alike
ODD_SAMPLE = 3.0  # a sample with this times the median residual SD is spoilt, and tells nothing of its batch's spread
EFFECT_ODDS = 9.0  # of some effect against none, beforehand: real batches nearly always differ a little
COMMON_TIES = 0.005  # of pairs of samples share a value in logs of counts, and in values with one or two decimals
FOLDS = 8  # to measure each axis's variance on samples that didn't choose it
NOISE_ROWS = 300  # residuals that give the axes; with more samples than this, little is shrunk anyway
PERMUTATIONS = 40  # give a null's mean and variance, not its tail, so few are enough
SPREAD_FLOOR = 0.1  # of a gene's pooled spread, added to a batch's, so that tied values give no endless ratio

# Which batches are linked, and whether they differ
CLOUD_VARIANCE = 6.0  # times the noise: what the leading axis of a single cell type shows, by its size and cycle
DISTINCT_VARIANCE = 16.0  # times the noise: two states that lie eight SDs apart, and so are never mistaken
LINK_GAP = 12.0  # times the shared variance past that: a squared gap under twice the distance of two shared states
LINK_KURTOSIS = 7.0  # of a gap over the genes: 3 if it is normal, and far more where a few markers carry it
LINK_VARIANCE = 1.5  # times the noise: the least that shows any shared variation
LINK_DISTANCE = 30.0  # a squared Mahalanobis distance past which two clouds no longer touch
LINK_TRIES = 5  # each batch is tried against this many nearest ones, which bounds the work
FAINT_SIGNATURE = 1.4  # times its sampling noise: the least that is corrected, as composition alone leaks this much
CLEAR_SIGNATURE = 2.0  # past this an effect is beyond doubt, so states may move freely and zeros may change
FEWEST_FOR_OVERLAP = 20  # a smaller batch can miss its counterparts by chance
LEAST_OVERLAP = 0.05  # a batch with fewer counterparts than this after its alignment had none to align to
COVERED = 0.25  # a state is fully covered where other batches hold it at this share of the batch's own rate

# The latent alignment
MAX_CLUSTERS = 40  # a few for each cell type
ROUNDS = 20  # of EM, by when the shifts have settled
PROBE_ROUNDS = 3  # enough to show a displacement, and too few to slide along a trajectory
WEIGHT_PRIOR = 0.05  # a Dirichlet prior well under 1, so that a batch may lack a cluster
WIDE_KERNEL = 2.7  # times the noise: lets a cluster see its displaced counterpart
EVENNESS = 0.4  # the exponent of unbalanced transport; at 1 every batch would be forced into every cluster
OFFSET_PRIOR = 4.0  # what a batch shows of itself in this many samples is halved: an offset, a spread or a shape
OFFSET_NOISE = 0.4  # of an offset's sampling noise stays; under 1, as it is shrunk already
SHIFT_CAP = 50.0  # a cluster's say in the shift levels off at this many samples, so that no one type sets it
SHIFT_PRIOR = 4.0  # the expected squared shift along the axes, per unit of signature outside them
MOST_MOVE = 8.0  # on that scale, twice the expected move; one that goes further is sliding along biology
REACH = 1.5  # standard deviations of a gene-wise effect along an axis: the furthest that such an effect moves a state
GROUP_GAP = 4.0  # protected groups stand this many kernel widths apart, so that they share no cluster
MIXTURE_SAMPLES = 4000  # on fewer, one mixture depends much on its seed, so several are averaged
COVARIANCE_PRIOR = 2.0  # a batch's covariance is halfway believed at this many samples per axis

# The adversary
ADVERSARY_SAMPLES = 300  # with fewer, a held-out fifth can't tell learning from memorising
STEPS, MINIBATCH, WIDTH, LEARNING_RATE = 300, 256, 96, 3e-3  # a small network, which has only a remainder to learn
MOVE_COST = 0.3  # nats per squared unit of noise, so that it moves no further than it must
INPUT_NOISE = 0.1  # keeps the discriminator from memorising samples

# The hurdle model: precisions of the ridge priors, in samples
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
