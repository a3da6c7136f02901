"""A cost model for each hardware."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "models",
        sa.Column("hardware", sa.String, sa.ForeignKey("hardware.name"), primary_key=True),
        sa.Column("last_trial", sa.Integer, nullable=False),
        sa.Column("data", sa.Text, nullable=False),
    )
