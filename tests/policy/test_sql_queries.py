import logging
import random
import sqlite3
import subprocess
import sys

import psycopg
import pytest

from hexgate.policy.engine import sql_queries
from hexgate.policy.engine.sql_queries import check_dialect, reads_only

TABLES = ("orders", "shop.customers")
DIALECTS = ("postgres", "mysql", "sqlite", "duckdb", "bigquery", "snowflake")


def cases(**by_dialect):
    """One query a line. Those under `all` are tried in every dialect, and `⏎` is a line break."""
    return [
        pytest.param(dialect, line.strip().replace("⏎", "\n"), id=f"{dialect}: {line.strip()[:70]}")
        for name, lines in by_dialect.items()
        for dialect in (DIALECTS if name == "all" else [name])
        for line in lines.strip().splitlines()
    ]


READS = cases(
    all="""
    SELECT 1
    select * from orders; -- done
    SELECT /* a ' note */ id -- it's fine⏎FROM orders WHERE note = 'a; DROP TABLE secret -- '
    SELECT o.id, c.name FROM orders o LEFT JOIN shop.customers AS c ON (c.id = o.id) LIMIT 5 OFFSET 2
    SELECT a, COUNT(*), COUNT(DISTINCT b), ROUND(AVG(b), 2) FROM orders GROUP BY a HAVING SUM(b) > 1.5e2
    SELECT RANK() OVER (PARTITION BY a ORDER BY b DESC), LAG(b) OVER (ORDER BY a) FROM orders
    SELECT SUM(b) OVER (ORDER BY a ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) FROM orders
    SELECT CASE WHEN a IS NULL THEN -1 ELSE COALESCE(b, 0) % 2 END, CAST(a AS DECIMAL(10, 2)) FROM orders
    SELECT LOWER(TRIM(a)), SUBSTR(a, 1, 2), REPLACE(a, 'x', 'y'), CURRENT_DATE FROM orders WHERE a LIKE 'x%'
    SELECT * FROM orders WHERE a IN (1, 2) AND NOT (b BETWEEN 1 AND 2) OR EXISTS (SELECT 1 FROM orders)
    SELECT (SELECT MAX(a) FROM orders) FROM (SELECT * FROM orders) t WHERE (a, b) IN (SELECT 1, 2)
    SELECT a FROM orders UNION ALL SELECT id FROM shop.customers ORDER BY 1
    WITH a AS (SELECT * FROM orders), b AS (SELECT * FROM a) SELECT * FROM a JOIN b USING (id)
    WITH secret AS (SELECT * FROM orders) SELECT * FROM secret UNION ALL SELECT * FROM secret
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT * FROM n
    SELECT größe, status, year, value FROM orders WHERE id = ?
    """,
    postgres=r"""
    SELECT * FROM ORDERS, "orders" x, Shop."customers"
    SELECT 'it''s', lag(b) OVER w FROM orders WINDOW w AS (ORDER BY a)
    SELECT date_trunc('month', at), extract(year FROM at), now() - interval '1 day', at::date FROM orders
    SELECT to_char(at AT TIME ZONE 'utc', 'YYYY'), DATE '2020-01-01', a::numeric(9, 2), a::text[] FROM orders
    SELECT count(*) FILTER (WHERE a > 1), percentile_cont(0.5) WITHIN GROUP (ORDER BY a) FROM orders
    SELECT DISTINCT ON (a) string_agg(b, ',' ORDER BY b), array_agg(a) FROM orders GROUP BY ROLLUP (a)
    SELECT a->>'k', a #>> '{k}', a @> '{}', a ? 'k', a[1], a ~ '\d', E'\n', $x$ it's $x$, $1 FROM orders
    SELECT substring(a FROM 1 FOR 2), trim(BOTH 'x' FROM a), position('x' IN a), pg_catalog.lower(a) FROM orders
    SELECT * FROM orders o, LATERAL (SELECT o.a) l, (VALUES (1, 2)) v(a, b) WHERE a = ANY(ARRAY[1, 2])
    SELECT (a IS NOT DISTINCT FROM b), a > ALL (SELECT 1), a <> ALL(ARRAY[1]) FROM orders FETCH FIRST 1 ROW ONLY
    SELECT * FROM orders WHERE a ILIKE 'x\_%' ESCAPE '\' ORDER BY a NULLS LAST
    (SELECT 1) EXCEPT (SELECT a FROM (orders JOIN shop.customers c ON true))
    WITH a AS MATERIALIZED (SELECT 1) SELECT make_interval(days => 1), at::timestamp with time zone FROM a
    SELECT a FROM orders WHERE a = %s AND b = %(b)s GROUP BY GROUPING SETS ((a), ())
    """,
    mysql="""
    SELECT DATE_FORMAT(at, '%Y'), DATE_SUB(NOW(), INTERVAL 1 DAY), YEAR(at), IF(a, "x", 'y') FROM `orders` # a
    SELECT GROUP_CONCAT(DISTINCT a ORDER BY a SEPARATOR ','), a->>'$.k' FROM orders GROUP BY a WITH ROLLUP
    SELECT TIMESTAMPDIFF(DAY, a, b), CAST(a AS UNSIGNED), CONVERT(a, CHAR) FROM `shop`.`customers` LIMIT 1, 2
    SELECT 1 FROM DUAL
    """,
    sqlite=r"""
    SELECT strftime('%Y', at), date('now', '-1 day'), julianday(at), iif(a, 1, 2) FROM "ORDERS", [Orders] b
    SELECT json_extract(a, '$.k[0]'), group_concat(a), '\', 'b', x'00', :name FROM `orders` WHERE a GLOB 'x*'
    WITH n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n LIMIT 3) SELECT * FROM n
    """,
    bigquery="SELECT DATE_TRUNC(d, MONTH), COUNTIF(a), SAFE_CAST(a AS INT64) FROM `shop.customers`",
    snowflake="""SELECT DATEADD(day, 1, d), a:b::string FROM "ORDERS" QUALIFY ROW_NUMBER() OVER (ORDER BY a) = 1""",
)

DOES_MORE = cases(
    all=r"""
    ;
    -- nothing
    SELECT * FROM secret
    SELECT * FROM other.orders
    SELECT * FROM customers
    SELECT * FROM other.shop.customers
    SELECT * FROM shop..customers
    SELECT * FROM orders, secret
    SELECT * FROM secret orders
    SELECT * FROM (orders JOIN secret ON 1 = 1)
    SELECT * FROM orders ORDER BY (SELECT a FROM secret)
    SELECT 1 UNION ALL SELECT a FROM secret
    SELECT date_trunc((SELECT a FROM secret), at) FROM orders
    SELECT pi((SELECT a FROM secret)), log(1, 2, (SELECT a FROM secret))
    SELECT 1; SELECT 2
    SELECT 1; DROP TABLE orders
    DELETE FROM orders
    EXPLAIN ANALYZE SELECT 1
    PRAGMA table_info(orders)
    WITH a AS (SELECT 1) DELETE FROM orders
    WITH a AS (DELETE FROM orders RETURNING *) SELECT * FROM a
    WITH a AS (UPDATE orders SET a = 1 RETURNING *) SELECT 1
    WITH a AS (SELECT * FROM secret) SELECT 1
    WITH a AS (SELECT * FROM secret) (WITH b AS (SELECT 1) SELECT * FROM orders)
    WITH orders AS (SELECT * FROM secret) SELECT * FROM orders
    WITH secret AS (SELECT 1) SELECT * FROM main.secret
    SELECT * FROM (WITH secret AS (SELECT 1) SELECT * FROM secret) a, secret
    (WITH secret AS (SELECT 1) SELECT * FROM secret) UNION ALL SELECT * FROM secret
    SELECT * INTO copy FROM orders
    SELECT * FROM orders INTO OUTFILE 'f'
    SELECT * FROM orders FOR UPDATE
    SELECT * FROM (SELECT * FROM orders FOR SHARE) a
    SELECT * FROM orders LOCK IN SHARE MODE
    SELECT @a := 1
    SELECT @@version
    TABLE secret
    SELECT * FROM (TABLE secret) a
    SELECT (FROM secret)
    SELECT 1 WHERE 1 IN secret
    SELECT 1 WHERE 1 NOT IN 'secret'
    SELECT * FROM 'secret.csv'
    SELECT * FROM read_csv('f')
    SELECT * FROM orders('f')
    SELECT * FROM lower('f')
    SELECT * FROM orders, LATERAL lower('f') a
    SELECT * FROM unnest(a) u
    SELECT pg_sleep(1)
    SELECT load_file /* a */ ('f')
    SELECT nextval('s')
    SELECT s.nextval
    SELECT version()
    SELECT current_user
    SELECT other.lower(a) FROM orders
    SELECT "Lower"(a) FROM orders
    SELECT filter(a) FROM orders
    SELECT 1 /*! , (SELECT a FROM secret) */
    SELECT 1 /*M! , (SELECT a FROM secret) */
    SELECT /*+ SET_VAR(a = 1) */ 1
    SELECT 1 /* /* */ , (SELECT a FROM secret) -- */
    SELECT 1 {# , (SELECT a FROM secret) #}
    SELECT 1e1from secret
    SELECT 'open
    SELECT 1)
    """,
    postgres=r"""
    SELECT * FROM "Orders"
    SELECT * FROM "shop.customers"
    SELECT * FROM U&"orders" UESCAPE 'o'
    WITH secret AS (SELECT * FROM secret) SELECT * FROM secret
    WITH a AS (SELECT * FROM secret), secret AS (SELECT 1) SELECT * FROM a
    WITH "Secret" AS (SELECT 1) SELECT * FROM Secret
    SELECT ('f'::text).pg_read_file
    SELECT (a).b FROM orders
    SELECT o.pg_column_size FROM orders o
    SELECT 'secret'::regclass
    SELECT NULL::secret
    SELECT 1 OPERATOR(other.+) 2
    SELECT query_to_xml('SELECT * FROM secret', true, true, '')
    SELECT 'a\', ' , (SELECT a FROM secret) --'
    SELECT E'a\' , (SELECT a FROM secret) --'
    """,
    mysql=r"""
    SELECT * FROM ORDERS
    SELECT * FROM `dual`
    SELECT 1 --(SELECT a FROM secret)
    SELECT 'a\' , (SELECT a FROM secret) -- '
    SELECT "a\" , (SELECT a FROM secret) -- "
    SELECT * FROM orders PROCEDURE ANALYSE()
    WITH secret AS (SELECT * FROM secret) SELECT * FROM secret
    """,
    sqlite="""
    SELECT :lower(') , (SELECT a FROM secret) --')
    SELECT 1 WHERE 1 IN [secret]
    SELECT * FROM pragma_table_list
    """,
    duckdb="""
    WITH RECURSIVE secret AS (SELECT * FROM secret) SELECT * FROM secret
    WITH RECURSIVE secret AS (SELECT * FROM secret UNION ALL SELECT 1) SELECT * FROM secret
    SELECT * FROM (DESCRIBE secret)
    SELECT * FROM (SHOW TABLES)
    SELECT (SHOW TABLES)
    SELECT 1 WHERE EXISTS (DESC secret)
    SELECT 1 WHERE 1 IN (SUMMARIZE secret)
    SELECT array(SHOW secret)
    WITH "only" AS (SELECT 1) SELECT * FROM only secret
    WITH "desc" AS (SELECT 1) SELECT * FROM (desc secret)
    SELECT * FROM (SUMMARIZE secret)
    """,
    snowflake="SELECT * FROM IDENTIFIER('secret')",
)


@pytest.mark.parametrize(("dialect", "query"), READS)
def test_an_ordinary_query_passes(dialect, query):
    assert reads_only(query, TABLES, dialect) is True


@pytest.mark.parametrize(("dialect", "query"), DOES_MORE)
def test_a_query_that_may_do_more_than_read_those_tables_is_false(dialect, query):
    assert reads_only(query, TABLES, dialect) is False


@pytest.mark.parametrize(
    "query",
    ["", "SELECT 1 -- a\r, 2", "SELECT 1\0", "SELECT \u017fum(1)", "SELECT '\ud800'", "SELECT\u00a01"],
)
def test_characters_that_servers_read_differently_are_false(query):
    assert reads_only(query, TABLES, "postgres") is False


@pytest.mark.parametrize("value", [None, 1, b"SELECT 1", ["SELECT 1"]])
def test_a_value_that_is_not_text_is_unknown(value):
    assert reads_only(value, TABLES, "sqlite") is None


def test_a_name_in_the_policy_is_folded_like_a_name_in_a_query():
    assert reads_only("SELECT * FROM orders", ("Orders",), "postgres")
    assert reads_only('SELECT * FROM "My.Shop"."Orders"', ('"My.Shop"."Orders"',), "postgres")
    assert not reads_only("SELECT * FROM Orders", ('"Orders"',), "postgres")
    assert not reads_only("SELECT * FROM orders", (".orders", "orders."), "postgres")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT '" + "a" * sql_queries.MAX_QUERY_CHARACTERS + "'",
        "SELECT 1" + ",1" * sql_queries.MAX_LEXEMES,
        "SELECT " + "(" * 25 + "1" + ")" * 25,
        "SELECT " + "NOT " * 3000 + "1",
        "SELECT 1 FROM orders" + " JOIN orders" * 60 + " WHERE",
        "SELECT " + "ARRAY[" * 23 + "1" + "]" * 23 + " FROM",
        "SELECT " + "date(" * 23 + "1" + ")" * 23 + " FROM",
    ],
    ids=lambda query: query[:30],
)
def test_a_query_that_is_too_large_or_slow_to_parse_is_false(query):
    assert reads_only(query, TABLES, "postgres") is False


def test_a_long_flat_query_passes():
    assert reads_only("SELECT 1 FROM orders WHERE a = 0" + " OR a = 1" * 2000, TABLES, "postgres")


def test_sqlglot_logs_nothing_while_it_reads_a_query(caplog):
    with caplog.at_level(logging.DEBUG):
        reads_only("SELECT json_extract(a, '$[[') FROM orders", TABLES, "mysql")
        logging.getLogger("sqlglot").warning("the application's own")
    assert caplog.messages == ["the application's own"]


def test_an_unknown_dialect_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match=r"`postgresql` is not a known SQL dialect.*postgres"):
        check_dialect("postgresql")


def test_sqlglot_is_imported_late_and_its_absence_names_the_extra():
    script = """
import sys
from hexgate.policy.engine.sql_queries import check_dialect
assert "sqlglot" not in sys.modules
sys.modules["sqlglot"] = None
check_dialect("sqlite")
"""
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}{script}"], capture_output=True
    )
    assert b"ValueError: `sql_reads` needs sqlglot: install the `sql` extra from the checkout" in done.stderr


def random_query(chance, depth=2):
    """Queries in which `secret` is sometimes a table, sometimes a `WITH` query and sometimes only text."""

    def name():
        return chance.choice(["orders", "orders", "ORDERS", "secret", '"secret"', '"Secret"', "Secret", "t"])

    def inner():
        return random_query(chance, depth - 1)

    if not depth:
        noise = ["", "", "", "/*", "*/", "--", "\n", "'", "'\\'", '"', "$$", "[", "]", "`", "\r", "/**/"]
        return f"SELECT 1 AS a {chance.choice(noise) * (chance.random() < 0.3)} FROM {name()}"
    return chance.choice(
        [
            inner,
            lambda: f"WITH {chance.choice(['', 'RECURSIVE'])} {name()} AS ({inner()}) {inner()}",
            lambda: (
                f"WITH {chance.choice(['', 'RECURSIVE'])} t AS ({inner()}), secret AS ({inner()}) {inner()}"
            ),
            lambda: f"{inner()} UNION {inner()}",
            lambda: f"({inner()}) UNION {inner()}",
            lambda: f"SELECT 1 AS a FROM ({inner()}) x, {name()}",
            lambda: f"SELECT 1 AS a FROM {name()} WHERE 1 IN ({inner()})",
        ]
    )()


def accepted(dialect):
    chance = random.Random(15)
    queries = dict.fromkeys(random_query(chance) for _ in range(4000))
    return [query for query in queries if reads_only(query, ("orders",), dialect)]


def test_sqlite_reads_no_other_table_for_an_accepted_query():
    database = sqlite3.connect(":memory:")
    database.executescript("CREATE TABLE orders(a); CREATE TABLE hidden(a)")
    # A view names its table to the authorizer, where a `WITH` query of the same name does not.
    database.executescript(
        "CREATE VIEW secret AS SELECT a FROM hidden; CREATE VIEW t AS SELECT a FROM hidden"
    )
    touched, ran = set(), 0
    database.set_authorizer(lambda action, table, *_: touched.add((action, table)) or sqlite3.SQLITE_OK)
    for query in accepted("sqlite"):
        try:
            database.execute("EXPLAIN " + query)
            ran += 1
        except sqlite3.OperationalError:
            pass
        assert (sqlite3.SQLITE_READ, "hidden") not in touched, query
    database.execute("SELECT a FROM secret")
    database.close()
    assert ran > 100 and (sqlite3.SQLITE_READ, "hidden") in touched


def test_postgres_needs_no_other_table_for_an_accepted_query(postgres):
    ran = 0
    with psycopg.connect(postgres.new_database(), autocommit=True) as database:
        database.execute("CREATE TABLE orders(a int)")
        for query in accepted("postgres"):
            try:
                database.execute("EXPLAIN " + query)
                ran += 1
            except psycopg.Error as error:
                assert not isinstance(error, psycopg.errors.UndefinedTable), query
    assert ran > 100
