"""Passwords, sessions and sign-in links."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_NOW = sa.text("clock_timestamp()")


def upgrade() -> None:
    op.create_table(
        "passwords",
        sa.Column("user", sa.Text(), sa.ForeignKey("users.name"), primary_key=True),
        sa.Column("argon2", sa.Text(), nullable=False),
    )
    op.create_table(
        "sessions",
        sa.Column("sha256", sa.Text(), primary_key=True),
        sa.Column("user", sa.Text(), sa.ForeignKey("users.name"), nullable=False),
        sa.Column("by_link", sa.Boolean(), nullable=False, comment="it may set a password without knowing the old one"),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=_NOW, nullable=False),
        sa.Column("used_at", sa.DateTime(timezone=True), server_default=_NOW, nullable=False),
    )
    op.create_table(
        "sign_in_links",
        sa.Column("sha256", sa.Text(), primary_key=True),
        sa.Column("user", sa.Text(), sa.ForeignKey("users.name"), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "guesses",
        sa.Column("id", sa.BigInteger(), sa.Identity(), primary_key=True),
        sa.Column("name_sha256", sa.Text(), nullable=False, comment="hashed, since people type passwords there"),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), server_default=_NOW, nullable=False),
    )
    op.create_index("guesses_by_time", "guesses", ["at"])
