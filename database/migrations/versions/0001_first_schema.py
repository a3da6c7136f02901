"""Hardware, tasks, jobs, trials and winners."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "hardware",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("description", sa.JSON, nullable=False),
    )
    op.create_table(
        "tasks",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("workload_key", sa.String, nullable=False),
        sa.Column("hardware", sa.String, sa.ForeignKey("hardware.name"), nullable=False),
        sa.Column("target", sa.String, nullable=False),
        sa.Column("threads", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.UniqueConstraint("workload_key", "hardware", "target", "threads"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("workloads", sa.JSON, nullable=False),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("driver", sa.String, nullable=False),
        sa.Column("started", sa.DateTime, nullable=False),
        sa.Column("ended", sa.DateTime),
    )
    op.create_table(
        "trials",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("job", sa.Integer, sa.ForeignKey("jobs.id"), nullable=False),
        sa.Column("task", sa.Integer, sa.ForeignKey("tasks.id"), nullable=False),
        sa.Column("schedule", sa.Text, nullable=False),
        sa.Column("variant", sa.String, nullable=False),
        sa.Column("params", sa.JSON, nullable=False),
        sa.Column("status", sa.String, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("seconds", sa.Double),
        sa.Column("features", sa.JSON, nullable=False),
        sa.Column("feature_version", sa.Integer, nullable=False),
        sa.Column("toolchain", sa.String, nullable=False),
        sa.Column("source", sa.String, nullable=False),
        sa.Column("created", sa.DateTime, nullable=False),
    )
    op.create_index("ix_trials_job", "trials", ["job"])
    op.create_index("ix_trials_task", "trials", ["task", "variant", "seconds"])
    op.create_table(
        "winners",
        sa.Column("task", sa.Integer, sa.ForeignKey("tasks.id"), primary_key=True),
        sa.Column("variant", sa.String, primary_key=True),
        sa.Column("trial", sa.Integer, sa.ForeignKey("trials.id"), nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("spread", sa.Double, nullable=False),
    )
