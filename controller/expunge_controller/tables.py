"""The controller's database. Times are seconds since 1970."""

import sqlalchemy as sa

from expunge.runtime.storage.migrations import versioned

metadata = versioned("controller_2", __file__)

subjects = sa.Table(
    "subjects",
    metadata,
    sa.Column("pseudonym", sa.String, primary_key=True),
    sa.Column("site", sa.String, nullable=False),
    # Null once the subject is erased for every purpose.
    sa.Column("commitment", sa.LargeBinary),
    sa.Column("sequence", sa.BigInteger, nullable=False),
    # The latest enrolment's signed Receipt, and the Enrolment as the subject signed it (Art. 7(1)).
    sa.Column("receipt", sa.LargeBinary, nullable=False),
    sa.Column("enrolment", sa.LargeBinary),
    sa.Column("petition_sequence", sa.BigInteger, nullable=False, default=0),
    sa.Column("restricted", sa.Boolean, nullable=False, default=False),
)

# The same two statements, for the earlier enrolments of those who enrolled again.
former_enrolments = sa.Table(
    "former_enrolments",
    metadata,
    sa.Column("pseudonym", sa.String, primary_key=True),
    sa.Column("sequence", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("receipt", sa.LargeBinary, nullable=False),
    sa.Column("enrolment", sa.LargeBinary),
)

bases = sa.Table(
    "bases",
    metadata,
    sa.Column("pseudonym", sa.String, primary_key=True),
    sa.Column("purpose", sa.String, primary_key=True),
    sa.Column("basis", sa.String, primary_key=True),
    sa.Column("notice_version", sa.String, nullable=False),
    sa.Column("given", sa.BigInteger, nullable=False),
    sa.Column("expires", sa.BigInteger),
    sa.Column("ended", sa.BigInteger),
    # Whether the erasure that followed the end is done.
    sa.Column("erased", sa.Boolean, nullable=False, default=False),
    sa.Index("bases_by_expiry", "ended", "expires"),
)

# Which blob holds a subject's raw records, or their escrow.
shelves = sa.Table(
    "shelves",
    metadata,
    sa.Column("shelf", sa.String, primary_key=True),
    sa.Column("pseudonym", sa.String, primary_key=True),
    sa.Column("blob", sa.String, nullable=False),
)

grants = sa.Table(
    "grants",
    metadata,
    sa.Column("grant_id", sa.String, primary_key=True),
    sa.Column("chain", sa.LargeBinary, nullable=False),
    sa.Column("state", sa.String, nullable=False),
    sa.Column("noticed", sa.BigInteger, nullable=False),
)

models = sa.Table(
    "models",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    # The order of creation, in which a source comes before what derives from it.
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("spec", sa.LargeBinary, nullable=False),
    sa.Column("state", sa.String, nullable=False),
    sa.Column("version", sa.Integer, nullable=False, default=0),
    sa.Column("drift", sa.Float),
    sa.Column("given", sa.String),
    sa.Column("statements", sa.LargeBinary, nullable=False, default=b""),
    # The Order under way, without its chains.
    sa.Column("change", sa.LargeBinary),
    # What it waits for.
    sa.Column("obstacle", sa.Text, nullable=False, default=""),
    # Why its last audit failed, and by how much.
    sa.Column("failure", sa.Text, nullable=False, default=""),
    sa.Column("relative_error", sa.Float),
    # Why it failed a re-check.
    sa.Column("lapse", sa.Text, nullable=False, default=""),
    # Why it must be retired.
    sa.Column("retirement", sa.Text, nullable=False, default=""),
    sa.Column("join_wanted", sa.Boolean, nullable=False, default=False),
    # Why the last join was given up.
    sa.Column("refusal", sa.Text, nullable=False, default=""),
    # The change id of the restore order that its holder needs.
    sa.Column("restoring", sa.String),
)

# Whose records were sent for a trained model. Without a first version, they are in none that was sealed.
members = sa.Table(
    "members",
    metadata,
    sa.Column("pseudonym", sa.String, primary_key=True),
    sa.Column("model", sa.String, primary_key=True),
    sa.Column("site", sa.String, nullable=False),
    sa.Column("present", sa.Boolean, nullable=False),
    sa.Column("first_version", sa.Integer),
    sa.Column("erased_version", sa.Integer),
    sa.Column("verdict", sa.String),
    # How many times the model was fitted with the subject's records. Each fit spends a private model's ε.
    sa.Column("fits", sa.Integer, nullable=False, server_default="1"),
)

# The earlier memberships of those who joined again.
former_members = sa.Table(
    "former_members",
    metadata,
    sa.Column("pseudonym", sa.String, nullable=False, index=True),
    sa.Column("model", sa.String, nullable=False),
    sa.Column("site", sa.String, nullable=False),
    sa.Column("present", sa.Boolean, nullable=False),
    sa.Column("first_version", sa.Integer),
    sa.Column("erased_version", sa.Integer),
)

requests = sa.Table(
    "requests",
    metadata,
    sa.Column("request_id", sa.String, primary_key=True),
    sa.Column("position", sa.Integer, nullable=False, unique=True),
    sa.Column("pseudonym", sa.String, nullable=False, index=True),
    sa.Column("signed", sa.LargeBinary, nullable=False),
    # received, admitted, cleared (all is destroyed) or closed.
    sa.Column("phase", sa.String, nullable=False, index=True),
    sa.Column("envelope", sa.String),
    sa.Column("due", sa.BigInteger, nullable=False),
    sa.Column("extended", sa.String, nullable=False, default=""),
    sa.Column("destruction", sa.LargeBinary),
    # A Request with all that the columns do not hold.
    sa.Column("report", sa.LargeBinary, nullable=False),
)

holds = sa.Table(
    "holds",
    metadata,
    sa.Column("hold_id", sa.String, primary_key=True),
    sa.Column("pseudonym", sa.String, nullable=False),
    # A Hold without its reason, which may name people and so is a blob until the hold ends.
    sa.Column("hold", sa.LargeBinary, nullable=False),
    sa.Column("reason", sa.String),
    sa.Column("ends", sa.BigInteger),
)

notices = sa.Table(
    "notices",
    metadata,
    sa.Column("notice_id", sa.String, primary_key=True),
    sa.Column("pseudonym", sa.String, nullable=False, index=True),
    sa.Column("recipient", sa.String, nullable=False),
    sa.Column("event", sa.String, nullable=False),
    sa.Column("delivered", sa.Boolean, nullable=False, default=False, index=True),
)

# The auditor's signed Audited statements, and a copy of its log, which it catches up from after a restore.
audits = sa.Table(
    "audits",
    metadata,
    sa.Column("model", sa.String, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("change_id", sa.String, nullable=False, index=True),
    sa.Column("signed", sa.LargeBinary, nullable=False),
)

log = sa.Table(
    "log",
    metadata,
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("entry", sa.String, nullable=False),
)

# Damage and restores, at any party.
troubles = sa.Table(
    "troubles",
    metadata,
    sa.Column("party", sa.String, primary_key=True),
    sa.Column("text", sa.String, primary_key=True),
    sa.Column("blocking", sa.Boolean, nullable=False),
    sa.Column("noticed", sa.BigInteger, nullable=False),
)
