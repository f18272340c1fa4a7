"""The tables as they are now, in types that SQLite and PostgreSQL share. A change needs a migration too."""

import sqlalchemy as sa

REVISION = "0003"  # the newest migration; known here so that opening a current store need not import Alembic

metadata = sa.MetaData()
# In the order of its bytes, whatever the server's locale, since a prefix is looked up as a range.
_ORDERED_ID = sa.String(64).with_variant(sa.String(64, collation="C"), "postgresql")

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", _ORDERED_ID, primary_key=True),
    sa.Column("kind", sa.String(32), nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("status", sa.String(32), nullable=False),
    sa.Column("created_at", sa.DateTime, nullable=False),  # all times are UTC
    sa.Column("finished_at", sa.DateTime),
    sa.Column("config", sa.Text),
    sa.Column("command", sa.Text, nullable=False),
    sa.Column("sweep", sa.String(64)),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("notes", sa.Text, nullable=False),
    sa.Column("stage", sa.Text, nullable=False),
    sa.Column("error", sa.Text),
    sa.Column("bad_input", sa.Boolean, nullable=False),
    sa.Column("environment", sa.Text, nullable=False),
    sa.Column("gpu", sa.Text),
    sa.Column("added_at", sa.DateTime),  # later than created_at for a run that was made elsewhere
    sa.Column("search", sa.Text),
    # Of an unfinished run.
    sa.Column("owner", sa.Text),
    sa.Column("heartbeat_at", sa.DateTime),
    sa.Column("cancel_requested", sa.Boolean, nullable=False),
    # A cache of the analysis.
    sa.Column("analyser", sa.String(64)),
    sa.Column("verdict", sa.String(32)),
    sa.Column("summary", sa.Text),
    sa.Column("findings", sa.Text),  # their codes, each between spaces
    sa.Index("runs_by_findings", "findings"),
    sa.Index("runs_by_added", "added_at", "created_at", "id"),
    sa.Index("runs_by_time", "created_at", "id"),
    sa.Index("runs_by_name", "name", "created_at"),
    sa.Index("runs_by_verdict", "verdict", "created_at"),
    sa.Index("runs_by_gpu", "gpu", "created_at"),
    sa.Index("runs_by_sweep", "sweep", "created_at"),
    sa.Index("runs_by_analyser", "analyser"),
)

chunks = sa.Table(
    "chunks",
    metadata,
    sa.Column("run_id", sa.String(64), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

logs = sa.Table(
    "logs",
    metadata,
    sa.Column("run_id", sa.String(64), sa.ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

demos = sa.Table(
    "demos",
    metadata,
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("created_at", sa.DateTime, nullable=False),
    sa.Column("toml", sa.Text, nullable=False),
)

demo_runs = sa.Table(
    "demo_runs",
    metadata,
    sa.Column("run_id", sa.String(64), sa.ForeignKey("runs.id"), primary_key=True),
    sa.Column("demo_id", sa.String(64), sa.ForeignKey("demos.id", ondelete="CASCADE"), primary_key=True),
)
