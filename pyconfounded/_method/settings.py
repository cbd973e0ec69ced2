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
BIOLOGY_GAP = 500.0  # a squared gap times its kurtosis, over the squared variance that both share
GAP_STEEPNESS = 4.0  # the odds that a gap is technical fall as this power of it
MARKER_KURTOSIS = 100.0  # of the gap between two cell types, over the genes
SHARED_EXCESS = 0.43  # of the noise's variance on each axis is shared; a time course has half that, a tissue twice
SHARED_STEEPNESS = 4.0  # the odds of shared types grow as this power of it
SHARED_EFFECTS = 8  # that batches may have in common, such as their studies'
COVERED = 0.25  # a cluster is fully covered where other batches hold it at this share of the batch's own rate

# The cells' state
AXIS_ROUNDS = 12  # of the solver; with fewer, the last axes depend on the seed
NOISE_ROUNDS = 3  # of clustering an embedding, to find its noise
FIRST_STRETCH = 0.5  # of a gap in covariance goes before the cells are clustered; the rest may be composition
CELLS_PER_CLUSTER = 30
MOST_CLUSTERS = 100  # a few for each cell type
SETTLED = 0.01  # nats for each cell, that a round of EM gains
MOST_ROUNDS = 30
DONOR_SHARE = 0.25  # many batches are mostly donors, and so this much of a gap along a continuum may be their biology
EMBEDDING_DONOR_SHARE = 0.85  # the same, where no genes show whether it is
EMBEDDING_PRIOR = 0.15  # of the usual one, as an embedding's last dimensions hold rare types too
COMPOSITION_GAP = 0.2  # of the variance along an axis is the squared gap that another mix of cells gives
SLOPE_ROUNDS = 3  # of clustering without the removed columns' effect
KERNEL_WIDTH = 1.5  # times the noise: lets a cluster see its displaced counterpart
EVENNESS = 0.2  # the exponent of unbalanced transport; at 1 every batch would be forced into every cluster
AXIS_SHARE = 0.12  # of an effect's squared size lies along the axes, and four times that where types are distinct
FADE = 5.0  # an axis with a seventh more variance than the last keeps about half of its own
UNEVEN_MOVE = 0.5  # of a batch's squared move differs between types
TYPE_DISTANCE = 14.0  # times a cluster's squared radius: the squared distance at which clusters are different types
MOST_WIDENING = 30.0  # of the prior, for a technology that changes the types themselves
SLIGHT_MOVE = 0.004  # of the kernel's variance: a batch that moves this little is half as likely to differ in shape

# Labels
LABEL_ROUNDS = 15
LABEL_PRIOR = 0.075  # a batch's squared move along an axis, over the variance inside a type
LABEL_MOVE = 0.33  # of that differs between types
LEAST_WRONG = 0.02  # of the labels

# Drift
RUNS_PER_COSINE = 4  # a curve turns no faster than this many runs
MOST_COSINES = 32
DRIFT_RUNS = 128  # in a usual batch; a curve is seen from about the noise of their mean
DRIFT_GENES = 1000  # enough to tell whether there is any drift
DRIFT_ROUNDS = 4
DRIFT_OUTLIER = 4.0  # SDs, at which a value is capped in the fit
FEWEST_POOL_RUNS = 3  # of one material in a batch
TECHNICAL_AXES = 50

# Mapping
CELLS_PER_PROFILE = 15
PROFILES = 100  # clusters that stand for a reference's cells; enough to give a rare type one of its own
LABEL_CLUSTERS = 12  # the most that stand for one label
CELLS_PER_LABEL_CLUSTER = 30
LABEL_FOLDS = 3  # of the reference, each left out to calibrate the confidence
MAPPED_SHARPNESS = 0.8  # of that which suits a fitted batch
NEW_TYPE = 6.0  # times the usual squared distance from the reference, at which a type is as likely new as known
NEW_STEEPNESS = 4.0  # the odds that it is new grow as this power
NEW_TYPES = 8  # clusters of a query whose markers are sought in each cell
WHOLLY_NEW = 0.5  # of a new cluster's markers make a cell one of its type
MARKER_MARGIN = 4.0  # times its sampling variance must a gene's squared gap be, to count as a marker's
CHANCE_MARKERS = 0.1  # of that variance passes the margin by chance
SLIGHT_MARKERS = 0.002  # of a gene's variance: a mean squared gap that any cluster may have
BATCH_AXES = 8  # in which the reference's batches differed
SLOPE_MARGIN = 3.0  # times its noise must a new batch's own slope be, squared, to count
OTHER_BATCH = 3.0  # SDs, from which samples can't be of the batch that they are named as
TOTAL_STEEPNESS = 4.0  # the odds that a query was normalised to another total grow as this power of the gap
HEAVY_TAILS = 1.5  # the sampling variance of a real gene's log SD, over a normal one's

# The cells' genes
RATE_ROUNDS = 3  # settle batches that overlap; more would add up the errors along a chain of ones that hardly do
UNEVEN_RATE = 0.005  # the relative variance of a batch's rate between clusters
GENE_CLUSTERS = 30  # in which a gene has a level of its own
WILD_TOTAL = 10.0  # times a large cell's total
RATE_MARGIN = 1.1  # times a rate's estimated noise, which is a little low
MARKER_LEAK = 0.1  # of a marker's log level shows in its rate, where a batch has a wholly different mix
FAINT_SHARE = 0.02  # with this share of the gaps shown to be technical, the rates are half believed
SHARED_GENES = 1000  # the best-seen ones, which give what all genes share
BIOLOGY_SD = 3.0  # of the log ratio of a gene that is on in some batches and off in others
BIOLOGY_SHARE = 0.01  # of the genes are so
LEAST_AMBIENT = 0.01  # of a cell's molecules; soft clusters blur types by this much anyway
LEAST_TOTAL = 0.1  # the log ratio of batches' totals from which they are taken to be normalised differently
