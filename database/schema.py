"""The tables. A change here needs a migration, and `REVISION` must name the newest."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
)

REVISION = "0003"
VERSION_TABLE = "tuner_version"


class FreeText(TypeDecorator[str]):
    """Text from users and their tools. PostgreSQL stores no NUL, so there it becomes U+FFFD."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value and dialect.name == "postgresql":
            return value.replace("\0", "\N{REPLACEMENT CHARACTER}")
        return value


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)

hardware = Table(
    "hardware",
    metadata,
    Column("name", String, primary_key=True),
    Column("description", JSON, nullable=False),
)

# One row for each workload in each setting. `name` and `text` are those it was last tuned under.
tasks = Table(
    "tasks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("workload_key", String, nullable=False),
    Column("hardware", ForeignKey("hardware.name"), nullable=False),
    Column("target", String, nullable=False),
    Column("threads", Integer, nullable=False),
    Column("name", FreeText, nullable=False),
    Column("text", FreeText, nullable=False),
    UniqueConstraint("workload_key", "hardware", "target", "threads"),
)

# `uid` names a job in every database. Servers run the `submitted` ones. Only the `holder` writes to
# a job, and another may take it once that `expires`. `lapses` counts takeovers with no trial.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("state", String, nullable=False, index=True),
    Column("workloads", JSON, nullable=False),
    Column("options", JSON, nullable=False),
    Column("driver", String, nullable=False),
    Column("started", DateTime, nullable=False),
    Column("ended", DateTime),
    Column("uid", String, nullable=False, server_default="", index=True, unique=True),
    Column("submitted", Boolean, nullable=False, server_default=false()),
    Column("holder", String),
    Column("expires", Double, nullable=False, server_default="0"),
    Column("lapses", Integer, nullable=False, server_default="0"),
    Column("reason", FreeText),
)

# A job's workloads, each with what has been spent on it.
parts = Table(
    "parts",
    metadata,
    Column("job", ForeignKey("jobs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("name", FreeText, nullable=False),
    Column("text", FreeText, nullable=False),
    Column("trials", Integer, nullable=False),
    Column("failed", Integer, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("stopped", Text),
)

TRIAL_IDENTITY = ("task", "created", "source")
DISTURBED = "other work had the cores"

# `variant` names the schedule's intrinsics and their digests.
# `toolchain` names the compiler and the generator; `source` is the digest of what was built.
# A trial that has both `seconds` and a `reason` was disturbed, and so is its time as a winner.
trials = Table(
    "trials",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("job", ForeignKey("jobs.id"), nullable=False, index=True),
    Column("task", ForeignKey("tasks.id"), nullable=False),
    Column("schedule", Text, nullable=False),
    Column("variant", String, nullable=False),
    Column("params", JSON, nullable=False),
    Column("status", String, nullable=False),
    Column("reason", FreeText),
    Column("seconds", Double),
    Column("features", JSON, nullable=False),
    Column("feature_version", Integer, nullable=False),
    Column("toolchain", String, nullable=False),
    Column("source", String, nullable=False),
    Column("created", DateTime, nullable=False),
    Column("details", JSON(none_as_null=True)),
    Index(None, "task", "variant", "seconds"),
    Index("ix_trials_identity", *TRIAL_IDENTITY, unique=True),
)

# For each set of intrinsics, the trial that last won a task's race, with its latest time in one.
# `spread` is infinite if the race was disturbed, and the time is the trial's own.
winners = Table(
    "winners",
    metadata,
    Column("task", ForeignKey("tasks.id"), primary_key=True),
    Column("variant", String, primary_key=True),
    Column("trial", ForeignKey("trials.id"), nullable=False),
    Column("seconds", Double, nullable=False),
    Column("spread", Double, nullable=False),
)

# The cost model of each hardware, as JSON. It has seen the trials up to `last_trial`.
models = Table(
    "models",
    metadata,
    Column("hardware", ForeignKey("hardware.name"), primary_key=True),
    Column("last_trial", Integer, nullable=False),
    Column("data", Text, nullable=False),
)
