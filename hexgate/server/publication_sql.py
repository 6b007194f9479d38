"""The signed policy that was last published for each agent."""

from hexgate.store import Transaction


def get(tx: Transaction, agent: str) -> str | None:
    row = tx.execute("SELECT statement FROM hexgate_publications WHERE agent = ?", (agent,)).fetchone()
    return row[0] if row else None


def put(tx: Transaction, agent: str, statement: str) -> None:
    tx.execute(
        "INSERT INTO hexgate_publications VALUES (?, ?)"
        " ON CONFLICT (agent) DO UPDATE SET statement = excluded.statement",
        (agent, statement),
    )
