"""The tables. A change here needs a migration, and `REVISION` must name the newest."""

import sqlalchemy as sa

REVISION = "0003"
VERSION_TABLE = "tuner_version"


class FreeText(sa.TypeDecorator[str]):
    """Text from users and their tools. PostgreSQL stores no NUL, so there it becomes U+FFFD."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value and dialect.name == "postgresql":
            return value.replace("\0", "\N{REPLACEMENT CHARACTER}")
        return value


metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

hardware = sa.Table(
    "hardware",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("description", sa.JSON, nullable=False),
)

# One row for each workload in each setting. `name` and `text` are those it was last tuned under.
tasks = sa.Table(
    "tasks",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("workload_key", sa.String, nullable=False),
    sa.Column("hardware", sa.ForeignKey("hardware.name"), nullable=False),
    sa.Column("target", sa.String, nullable=False),
    sa.Column("threads", sa.Integer, nullable=False),
    sa.Column("name", FreeText, nullable=False),
    sa.Column("text", FreeText, nullable=False),
    sa.UniqueConstraint("workload_key", "hardware", "target", "threads"),
)

# `uid` names a job in every database. Servers run the `submitted` ones. Only the `holder` writes to
# a job, and another may take it once that `expires`. `lapses` counts takeovers with no trial.
jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("state", sa.String, nullable=False, index=True),
    sa.Column("workloads", sa.JSON, nullable=False),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("driver", sa.String, nullable=False),
    sa.Column("started", sa.DateTime, nullable=False),
    sa.Column("ended", sa.DateTime),
    sa.Column("uid", sa.String, nullable=False, server_default="", index=True, unique=True),
    sa.Column("submitted", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("holder", sa.String),
    sa.Column("expires", sa.Double, nullable=False, server_default="0"),
    sa.Column("lapses", sa.Integer, nullable=False, server_default="0"),
    sa.Column("reason", FreeText),
)

# A job's workloads, each with what has been spent on it.
parts = sa.Table(
    "parts",
    metadata,
    sa.Column("job", sa.ForeignKey("jobs.id"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("name", FreeText, nullable=False),
    sa.Column("text", FreeText, nullable=False),
    sa.Column("trials", sa.Integer, nullable=False),
    sa.Column("failed", sa.Integer, nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("stopped", sa.Text),
)

TRIAL_IDENTITY = ("task", "created", "source")
DISTURBED = "other work had the cores"

# `variant` names the schedule's intrinsics and their digests.
# `toolchain` names the compiler and the generator; `source` is the digest of what was built.
# A trial that has both `seconds` and a `reason` was disturbed, and so is its time as a winner.
trials = sa.Table(
    "trials",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("job", sa.ForeignKey("jobs.id"), nullable=False, index=True),
    sa.Column("task", sa.ForeignKey("tasks.id"), nullable=False),
    sa.Column("schedule", sa.Text, nullable=False),
    sa.Column("variant", sa.String, nullable=False),
    sa.Column("params", sa.JSON, nullable=False),
    sa.Column("status", sa.String, nullable=False),
    sa.Column("reason", FreeText),
    sa.Column("seconds", sa.Double),
    sa.Column("features", sa.JSON, nullable=False),
    sa.Column("feature_version", sa.Integer, nullable=False),
    sa.Column("toolchain", sa.String, nullable=False),
    sa.Column("source", sa.String, nullable=False),
    sa.Column("created", sa.DateTime, nullable=False),
    sa.Column("details", sa.JSON(none_as_null=True)),
    sa.Index(None, "task", "variant", "seconds"),
    sa.Index("ix_trials_identity", *TRIAL_IDENTITY, unique=True),
)

# For each set of intrinsics, the trial that last won a task's race, with its latest time in one.
# `spread` is infinite if the race was disturbed, and the time is the trial's own.
winners = sa.Table(
    "winners",
    metadata,
    sa.Column("task", sa.ForeignKey("tasks.id"), primary_key=True),
    sa.Column("variant", sa.String, primary_key=True),
    sa.Column("trial", sa.ForeignKey("trials.id"), nullable=False),
    sa.Column("seconds", sa.Double, nullable=False),
    sa.Column("spread", sa.Double, nullable=False),
)

# The cost model of each hardware, as JSON. It has seen the trials up to `last_trial`.
models = sa.Table(
    "models",
    metadata,
    sa.Column("hardware", sa.ForeignKey("hardware.name"), primary_key=True),
    sa.Column("last_trial", sa.Integer, nullable=False),
    sa.Column("data", sa.Text, nullable=False),
)
