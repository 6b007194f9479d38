"""The tables, as numbered migrations. A released migration never changes."""

from hexgate.store.transaction import StoreError, Transaction

# Nothing tells when a session or a run has ended. Pruning takes one for ended only if it was unused for this long.
IDLE_SECONDS = 30 * 86_400

# `{key}` is a 64-bit primary key, which in SQLite must be spelt INTEGER to be the row's own address.
MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE hexgate_chains (
            number {key}, name TEXT NOT NULL UNIQUE, sealed BIGINT NOT NULL, head TEXT NOT NULL, tag TEXT NOT NULL
        )""",
        "CREATE TABLE hexgate_records (position {key}, line TEXT NOT NULL, tag TEXT NOT NULL)",
        """CREATE TABLE hexgate_requests (
            id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, status TEXT NOT NULL,
            created DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL,
            body TEXT NOT NULL, replay TEXT NOT NULL, requester TEXT NOT NULL, session TEXT NOT NULL
        )""",
        "CREATE INDEX hexgate_requests_by_requester ON hexgate_requests (requester, status, expires)",
        """CREATE TABLE hexgate_held_runs (
            run TEXT NOT NULL, part TEXT NOT NULL, touched DOUBLE PRECISION NOT NULL, body TEXT NOT NULL,
            PRIMARY KEY (run, part)
        )""",
        "CREATE INDEX hexgate_requests_by_call ON hexgate_requests (fingerprint, expires)",
        "CREATE INDEX hexgate_requests_by_status ON hexgate_requests (status, expires)",
        "CREATE INDEX hexgate_requests_by_age ON hexgate_requests (created)",
        """CREATE TABLE hexgate_spending (
            bucket TEXT NOT NULL, micros BIGINT NOT NULL, total_before TEXT NOT NULL, total_after TEXT NOT NULL,
            PRIMARY KEY (bucket, micros)
        ) {clustered}""",
        "CREATE TABLE hexgate_budgets (bucket TEXT PRIMARY KEY, keep BIGINT, body TEXT NOT NULL) {clustered}",
        "CREATE TABLE hexgate_bans (subject TEXT PRIMARY KEY, until DOUBLE PRECISION, body TEXT NOT NULL) {clustered}",
        "CREATE TABLE hexgate_flow_heads (scope TEXT PRIMARY KEY, used DOUBLE PRECISION, body TEXT NOT NULL)"
        " {clustered}",
        "CREATE INDEX hexgate_flow_heads_by_age ON hexgate_flow_heads (used)",
        """CREATE TABLE hexgate_flow_marks (
        scope TEXT NOT NULL, mark TEXT NOT NULL, origin TEXT NOT NULL, PRIMARY KEY (scope, mark)
    ) {clustered}""",
        """CREATE TABLE hexgate_sessions (
        session TEXT NOT NULL, owner TEXT NOT NULL, app TEXT NOT NULL, revision BIGINT NOT NULL,
        updated DOUBLE PRECISION NOT NULL, flagged INTEGER NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (session, owner, app)
    )""",
        "CREATE TABLE hexgate_baselines (agent TEXT NOT NULL, roles TEXT NOT NULL, body TEXT NOT NULL,"
        " PRIMARY KEY (agent, roles))",
        "CREATE TABLE hexgate_topologies (hash TEXT PRIMARY KEY, body TEXT NOT NULL)",
        """CREATE TABLE hexgate_index (
        position {key}, moment BIGINT NOT NULL, outcome SMALLINT,
        agent TEXT, tool TEXT, person TEXT, session TEXT, decision TEXT
    )""",
        "CREATE INDEX hexgate_index_session ON hexgate_index (session, outcome, moment, person)"
        " WHERE outcome IS NOT NULL",
        "CREATE INDEX hexgate_index_user_tool ON hexgate_index (person, tool, outcome, moment, agent)"
        " WHERE outcome IS NOT NULL",
        "CREATE INDEX hexgate_index_user_agent ON hexgate_index (person, agent, outcome, moment)"
        " WHERE outcome IS NOT NULL",
        "CREATE INDEX hexgate_index_user ON hexgate_index (person, outcome, moment)"
        " WHERE outcome IS NOT NULL",
        "CREATE INDEX hexgate_index_tool ON hexgate_index (tool, outcome, moment, agent)"
        " WHERE outcome IS NOT NULL",
        "CREATE INDEX hexgate_index_agent ON hexgate_index (agent, outcome, moment)"
        " WHERE outcome IS NOT NULL",
        "CREATE INDEX hexgate_index_outcome ON hexgate_index (outcome, moment) WHERE outcome IS NOT NULL",
        "CREATE INDEX hexgate_index_timelines ON hexgate_index (session, person, moment)",
        "CREATE INDEX hexgate_index_by_decision ON hexgate_index (decision) WHERE decision IS NOT NULL",
        "CREATE TABLE hexgate_index_ends (chain {key}, seq BIGINT NOT NULL)",
        """CREATE TABLE hexgate_index_counts (
        step INTEGER NOT NULL, start BIGINT NOT NULL, outcome SMALLINT NOT NULL,
        tool TEXT NOT NULL, agent TEXT NOT NULL, amount BIGINT NOT NULL,
        PRIMARY KEY (step, start, outcome, tool, agent)
    ) {clustered}""",
        """CREATE TABLE hexgate_tokens (
        digest TEXT PRIMARY KEY, id TEXT NOT NULL, purpose TEXT NOT NULL, expires DOUBLE PRECISION, body TEXT NOT NULL
    )""",
        "CREATE TABLE hexgate_publications (agent TEXT PRIMARY KEY, statement TEXT NOT NULL)",
    ],
    [
        "ALTER TABLE hexgate_requests ADD COLUMN tenant TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX hexgate_requests_by_tenant ON hexgate_requests (tenant, created) WHERE tenant != ''",
        "ALTER TABLE hexgate_sessions ADD COLUMN tenant TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE hexgate_index ADD COLUMN tenant TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX hexgate_index_tenant ON hexgate_index (tenant, outcome, moment) WHERE tenant != ''",
        "CREATE TABLE hexgate_notices (request TEXT NOT NULL, receiver TEXT NOT NULL, number INTEGER NOT NULL,"
        " created DOUBLE PRECISION NOT NULL, due DOUBLE PRECISION, tries INTEGER NOT NULL, title TEXT NOT NULL,"
        " body TEXT NOT NULL, PRIMARY KEY (request, receiver, number))",
        "CREATE INDEX hexgate_notices_unsent ON hexgate_notices (receiver, due) WHERE due IS NOT NULL",
        "CREATE TABLE hexgate_follow_ups (request TEXT PRIMARY KEY, owner TEXT NOT NULL, session TEXT NOT NULL,"
        " due DOUBLE PRECISION, worker TEXT, error TEXT, tries INTEGER NOT NULL DEFAULT 0,"
        " resumed INTEGER NOT NULL DEFAULT 0, told INTEGER NOT NULL DEFAULT 0, quiet INTEGER NOT NULL DEFAULT 0)",
        "CREATE INDEX hexgate_follow_ups_due ON hexgate_follow_ups (owner, due) WHERE due IS NOT NULL",
        "CREATE INDEX hexgate_follow_ups_by_session ON hexgate_follow_ups (session)",
    ],
]

_WORDS = {
    "sqlite": {"key": "INTEGER PRIMARY KEY", "clustered": "WITHOUT ROWID"},
    "postgres": {"key": "BIGINT PRIMARY KEY", "clustered": ""},
}
_BEGIN = {"sqlite": "BEGIN IMMEDIATE", "postgres": "BEGIN ISOLATION LEVEL READ COMMITTED"}
_HAS_VERSION = {
    "sqlite": "SELECT 1 FROM sqlite_master WHERE name = 'hexgate_version'",
    "postgres": "SELECT 1 FROM pg_tables WHERE tablename = 'hexgate_version' "
    "AND schemaname = ANY(current_schemas(false))",
}


def migrate(connection: Transaction, name: str) -> None:
    """Bring the store up to this release, all at once or not at all. One that is current is only read."""
    if _version(connection, name) == len(MIGRATIONS):
        return
    connection.execute(_BEGIN[connection.dialect])
    connection.lock("migration")
    version = _version(connection, name)
    connection.execute("CREATE TABLE IF NOT EXISTS hexgate_version (version INTEGER NOT NULL)")
    for statements in MIGRATIONS[version:]:
        for statement in statements:
            connection.execute(statement.format_map(_WORDS[connection.dialect]))
    connection.execute("DELETE FROM hexgate_version")
    connection.execute("INSERT INTO hexgate_version VALUES (?)", (len(MIGRATIONS),))
    connection.execute("COMMIT")


def _version(connection: Transaction, name: str) -> int:
    if not connection.execute(_HAS_VERSION[connection.dialect]).fetchall():
        return 0
    version: int = connection.execute("SELECT max(version) FROM hexgate_version").fetchall()[0][0] or 0
    if version > len(MIGRATIONS):
        raise StoreError(
            f"the store {name} has format {version}, from a newer Hexgate; "
            f"this one reads up to format {len(MIGRATIONS)}, so upgrade it",
            "the store is from a newer Hexgate",
        )
    return version
