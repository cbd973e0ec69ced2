"""The default method's tuned numbers, each with its reason. None is in the data's units."""

# Which model
FEWEST_BRIDGES = 3  # fewer materials, such as one pool, can't show how a batch's effect varies between samples

# Genes
ABSENT_DETECTIONS = 5  # a batch with no detection where this many are due has a chance of exp(-5), under 1%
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

# Which gaps between batches of cells are technical
CHANCE_MARGIN = 1.1  # times what sampling noise gives, as its own estimate is a little low
COMPOSITION_LEAK = 0.1  # of a squared gap along the axes shows outside them, as the axes are estimates
LINK_GAP = (
    500.0  # a squared gap times its kurtosis, over the squared variance that both share, past which it is biology
)
MARKER_KURTOSIS = 100.0  # of the gap between two cell types, over the genes
DISTINCT_VARIANCE = 10.0  # times the noise: two types that lie six SDs apart, and so are never mistaken
STEEPNESS = 4.0  # the odds of a link, and of distinct types, grow as this power
FACTORS = 8  # effects that batches may share, such as their studies'
COVERED = 0.25  # a cluster is fully covered where other batches hold it at this share of the batch's own rate

# The cells' state
CELLS_PER_CLUSTER = 40
MOST_CLUSTERS = 60  # a few for each cell type
ROUNDS = 20  # of EM, by when the moves have settled
KERNEL_WIDTH = 2.5  # times the noise: lets a cluster see its displaced counterpart
EVENNESS = 0.2  # the exponent of unbalanced transport; at 1 every batch would be forced into every cluster
AXIS_SHARE = 0.1  # of an effect's squared size lies along the axes, and four times that where types are distinct
FADE = 8.0  # an axis with a tenth more variance than the last keeps about half of its own
UNEVEN_MOVE = 0.2  # of a batch's squared move differs between types
TYPE_DISTANCE = 12.0  # times a cluster's squared radius: the squared distance at which clusters are different types
MOST_WIDENING = 30.0  # of the prior, for a technology that changes the types themselves
SLIGHT_MOVE = 0.04  # of the kernel's variance: a batch that moves this little is half as likely to differ in shape

# Drift
RUNS_PER_COSINE = 4  # a curve turns no faster than this many runs
MOST_COSINES = 32
DRIFT_RUNS = 128  # in a usual batch; a curve is seen from about the noise of their mean
DRIFT_ROUNDS = 4
DRIFT_OUTLIER = 4.0  # SDs, at which a value is capped in the fit
FEWEST_POOL_RUNS = 3  # of one material in a batch
TECHNICAL_AXES = 50

# Mapping
CELLS_PER_PROFILE = 15
PROFILES = 100  # clusters that stand for a reference's cells; enough to give a rare type one of its own
HEAVY_TAILS = 1.5  # the sampling variance of a real gene's log SD, over a normal one's

# The adversary
STEPS = 200
MINIBATCH = 256
WIDTH = 96  # a small network, which has only a remainder to learn
LEARNING_RATE = 3e-3
MOVE_COST = 0.3  # nats per squared unit of noise, so that it moves no further than it must
NEIGHBOUR_POOL = 2000  # cells of a batch among which each one's neighbour is sought

# The cells' genes
RATE_ROUNDS = 3  # settle batches that overlap; more would add up the errors along a chain of ones that hardly do
UNEVEN_RATE = 0.005  # the relative variance of a batch's rate between clusters
FAINT_SHARE = 0.02  # with this share of the gaps shown to be technical, the rates are half believed
SHARED_GENES = 1000  # the best-seen ones, which give what all genes share
BIOLOGY_SD = 3.0  # of the log ratio of a gene that is on in some batches and off in others
BIOLOGY_SHARE = 0.01  # of the genes are so
LEAST_AMBIENT = 0.01  # of a cell's molecules; soft clusters blur types by this much anyway
LEAST_TOTAL = 0.1  # the log ratio of batches' totals from which they are taken to be normalised differently
