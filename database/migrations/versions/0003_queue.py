"""The queue and its leases, identities by which rows are merged, and a simulator's counts."""

import hashlib

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for column in [
        sa.Column("uid", sa.String, nullable=False, server_default=""),
        sa.Column("submitted", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("holder", sa.String),
        sa.Column("expires", sa.Double, nullable=False, server_default="0"),
        sa.Column("lapses", sa.Integer, nullable=False, server_default="0"),
        sa.Column("reason", sa.Text),
    ]:
        op.add_column("jobs", column)  # type: ignore[arg-type]
    op.add_column("trials", sa.Column("details", sa.JSON))
    connection = op.get_bind()
    for number, *marks in connection.execute(sa.text("SELECT id, started, driver FROM jobs")).all():
        # The same in every copy of the file, so that copies merge.
        uid = hashlib.sha256(repr(marks).encode()).hexdigest()[:32]
        statement = sa.text("UPDATE jobs SET uid = :uid WHERE id = :id")
        connection.execute(statement, {"uid": uid, "id": number})
    op.create_index("ix_jobs_uid", "jobs", ["uid"], unique=True)
    op.create_index("ix_jobs_state", "jobs", ["state"])
    op.create_index("ix_trials_identity", "trials", ["task", "created", "source"], unique=True)
    op.create_table(
        "parts",
        sa.Column("job", sa.Integer, sa.ForeignKey("jobs.id"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("trials", sa.Integer, nullable=False),
        sa.Column("failed", sa.Integer, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("stopped", sa.Text),
    )
