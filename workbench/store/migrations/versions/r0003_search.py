"""When each run entered the store, and what it can be searched for and filtered by."""

import json

import sqlalchemy as sa
from alembic import op

from workbench.store.rows import search_text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for column in (sa.Column("added_at", sa.DateTime), sa.Column("search", sa.Text), sa.Column("findings", sa.Text)):
        op.add_column("runs", column)
    op.create_index("runs_by_added", "runs", ["added_at", "created_at", "id"])
    op.create_index("runs_by_findings", "runs", ["findings"])
    op.execute("UPDATE runs SET added_at = created_at")
    connection = op.get_bind()
    update = sa.text("UPDATE runs SET search = :search, findings = :findings WHERE id = :id")
    for row in connection.execute(sa.text("SELECT id, name, label, notes, command, config, summary FROM runs")).all():
        codes = sorted({finding["code"] for finding in json.loads(row.summary or "{}").get("findings", ())})
        connection.execute(
            update, {"id": row.id, "search": search_text(row._asdict()), "findings": f" {' '.join(codes)} "}
        )
