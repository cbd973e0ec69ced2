"""The tuned numbers of `hide=True`."""

# What a gene's distribution is conditioned on
SAMPLES_PER_AXIS = 8  # and per cluster; with fewer, the state would explain each sample's own noise
MOST_CLUSTERS = 32  # with more, the fit takes longer and hides no better
APART_POWER = 8  # of one batch's excess share; with seven of eight samples, a cluster is a tenth apart
BATCH_PRECISION = 0.5  # in samples; so a gap that the state explains as well is left to the state

# The genes' distributions
NORMAL_PRIOR = 8.0  # a gene's distribution starts from this many normal values
CURVE_KNOTS = 129  # an even grid over eight SDs
SHAPE_KNOTS = 48  # enough to follow two sharp modes
SHAPE_TERMS = 16  # of a batch's map, so that it is smooth
BLUR = 8.0  # SDs over the count: the width over which a distribution is smoothed, which spans a few values
NULL_BATCHES = 32  # drawn by lot, to measure what chance gives

# The networks
WIDTH = 128
MINIBATCH = 256
LEARNING_RATE = 2e-3
MOST_STEPS = 1600
CHECK_STEPS = 20  # between looks at the held-out samples
PATIENCE = 4  # looks without a gain, after which training stops
ADVERSARY_AXES = 32
NOISE = 0.7  # SDs, added to what the discriminator sees, so that it can't learn single samples
MOVE_COST = 0.2  # nats per squared SD, so that the adversary moves no further than it must
