"""Exports, their replicas and their keys."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "exports",
        sa.Column("run", sa.BigInteger(), sa.ForeignKey("runs.id", ondelete="cascade"), primary_key=True),
        sa.Column("study", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("privacy", sa.Text(), nullable=False),
        sa.Column("bucket", sa.Text()),
        sa.Column("key", sa.Text()),
        sa.Column("tree", sa.Text()),
    )
    op.create_table(
        "replicas",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("run", sa.BigInteger(), nullable=False),
        sa.Column("pipeline", sa.Text(), nullable=False),
        sa.Column("connection", sa.Text(), nullable=False, comment="its primary"),
        sa.Column("settings", postgresql.JSONB(), nullable=False, comment="the extract's `replica`"),
        sa.Column(
            "created_at", sa.DateTime(timezone=True), server_default=sa.text("clock_timestamp()"), nullable=False
        ),
        sa.Column("deleted_at", sa.DateTime(timezone=True)),
    )
    op.create_index("replicas_alive", "replicas", ["created_at"], postgresql_where=sa.text("deleted_at is null"))
    op.create_table("staging_places", sa.Column("connection", sa.Text(), primary_key=True))
    op.create_table(
        "export_keys", sa.Column("subject", sa.Text(), primary_key=True), sa.Column("key", sa.Text(), nullable=False)
    )
