"""The stated limits. Input past one is refused before any work is done on it."""

MIB = 1 << 20

FILE_BYTES = 256 * MIB
ROWS = 2_000_000
COLUMNS = 2_000
FEATURES = 4_096
CLASSES = 256
LABEL_BYTES = 256
NAME_CHARACTERS = 64
# The side of the largest Hessian that a service trains, stores or sends.
CURVATURE = FEATURES + 1
# One subject's encoded records and labels, at two bytes a feature.
SUBJECT_BYTES = 2 * MIB
ENVELOPE_BYTES = SUBJECT_BYTES + 1024
# The random numbers of one release.
DRAWS = CURVATURE**2
MESSAGE_BYTES = 4 * MIB
STREAM_BYTES = 320 * MIB
# A fitted estimator's archive.
ESTIMATOR_BYTES = 192 * MIB
# A message may have so many fields, and one more for each so many of its bytes.
MESSAGE_PARTS = 500_000
BYTES_A_PART = 16
# A chain or an erasure request. Orders, lists and certificates each carry many.
STATEMENT_BYTES = 16 * 1024
CHAIN_DEPTH = 8
# In force or under notice, to one holder. Each order carries them all.
HOLDER_CHAINS = 32
ARRAY_DIMENSIONS = 4
PREDICTION_ROWS = 1_024
# Subjects erased or joined by one order, which share a commit and an audit.
CHANGE_SUBJECTS = 128
# Subjects whose parts a custodian commits to, or takes for a training, in one call.
COMMITTED_SUBJECTS = 1_000
# Subjects whose escrow, or lack of records, one call is about.
ESCROW_SUBJECTS = 20_000
# The requests, the subjects or the models that one call can wait for.
AWAITED = 1_000
# For each caller of a service. As many may come in one burst.
CALLS_PER_SECOND = 2_000
