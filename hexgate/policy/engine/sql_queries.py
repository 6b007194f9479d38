"""Whether a SQL query only reads, and only from given tables.

sqlglot is lenient, and it does not split text exactly as each server does. So a query is judged in three steps:

1. `_lexemes` splits it, and accepts only the spellings that all readers of the dialect split alike.
2. `_calls` finds function calls by their spelling, since sqlglot renames functions and folds some away.
3. `_Reading` walks sqlglot's tree, accepts only known kinds of node, and resolves each table's name.
"""

from __future__ import annotations

import logging
import re
import string
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

MAX_QUERY_CHARACTERS = 100_000
MAX_LEXEMES = 10_000
MAX_NESTING = 24
# sqlglot backtracks, in exponential time on some short queries. It counts the nodes that it discards too.
_NODES_PER_LEXEME = 4
_SPARE_NODES = 4_000


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each computes a value from its arguments, the clock or chance, and reaches nothing else.
HARMLESS_FUNCTIONS = _words("""
    any_value approx_count_distinct approx_quantiles arg_max arg_min array_agg avg bit_and bit_or bit_xor
    bool_and bool_or corr count count_if countif covar_pop covar_samp every group_concat grouping listagg
    logical_and logical_or max max_by median min min_by mode percentile_cont percentile_disc quantile_cont
    quantile_disc regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy
    std stddev stddev_pop stddev_samp string_agg sum total var_pop var_samp variance

    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number

    cast coalesce convert greatest if iff ifnull iif isnull least nullif num_nonnulls num_nulls nvl nvl2
    safe_cast try_cast typeof

    abs acos asin atan atan2 cbrt ceil ceiling cos cot degrees div exp floor gcd lcm ln log log10 log2 mod pi
    pow power radians rand random round safe_divide sign sin sqrt tan trunc truncate width_bucket

    ascii bit_length btrim char_length character_length charindex chr concat concat_ws contains decode encode
    ends_with field find_in_set format glob hex initcap instr lcase left len length like locate lower lpad ltrim
    md5 mid octet_length overlay position printf quote regexp_contains regexp_count regexp_extract regexp_instr
    regexp_like regexp_match regexp_matches regexp_replace regexp_split_to_array regexp_substr repeat replace
    reverse right rpad rtrim sha1 sha2 sha256 soundex split split_part starts_with strcmp strpos substr substring
    substring_index to_hex translate trim ucase unicode upper

    adddate age clock_timestamp convert_timezone convert_tz curdate current_date current_time current_timestamp
    curtime date date_add date_bin date_diff date_format date_part date_sub date_trunc dateadd datediff datetime
    datetime_add datetime_diff datetime_sub datetime_trunc day dayname dayofmonth dayofweek dayofyear extract
    format_date format_datetime format_timestamp from_days from_unixtime hour isfinite julianday justify_days
    justify_hours justify_interval last_day localtime localtimestamp make_date make_interval make_time
    make_timestamp make_timestamptz makedate minute month monthname now parse_date parse_timestamp quarter
    sec_to_time second statement_timestamp str_to_date strftime strptime subdate sysdate time time_format
    time_to_sec timediff timestamp timestamp_add timestamp_diff timestamp_sub timestamp_trunc timestampadd
    timestampdiff timezone to_char to_date to_days to_number to_timestamp transaction_timestamp unix_timestamp
    unixepoch utc_date utc_timestamp week weekday weekofyear year yearweek

    array_append array_cat array_length array_position array_remove array_to_string cardinality string_to_array
    json json_agg json_array json_array_length json_arrayagg json_build_array json_build_object json_contains
    json_extract json_extract_path json_extract_path_text json_extract_scalar json_extract_string
    json_group_array json_group_object json_keys json_length json_object json_object_agg json_objectagg
    json_query json_type json_typeof json_unquote json_valid json_value jsonb_agg jsonb_array_length
    jsonb_build_array jsonb_build_object jsonb_extract_path jsonb_extract_path_text jsonb_object_agg
    jsonb_pretty jsonb_typeof row_to_json to_json to_jsonb

    plainto_tsquery to_tsquery to_tsvector ts_rank websearch_to_tsquery
""")
# Keywords and types that a bracket may follow.
_BEFORE_A_BRACKET = _words("""
    all and any array as between by case cube distinct else except exists filter from group having ilike in
    intersect interval join lateral limit materialized not offset on or over overlaps qualify rollup row select
    sets some then to union using values when where zone
    binary bit char character dec decimal double float nchar number numeric nvarchar timestamptz varchar varying
""")
# `FROM` and `FOR` part the arguments of these.
_WORDY_FUNCTIONS = _words("extract overlay substr substring trim")
# Clauses that write or that read without `FROM`, and functions that are called without brackets.
_REFUSED_WORDS = _words("""
    into table nextval currval current_catalog current_role current_schema current_user session_user system_user
""")
# Beside these, a tree may hold operators and functions.
_QUERY_NODES = _words("""
    Select Union Intersect Except Subquery With CTE From Join Lateral Values Table TableAlias
    Where Group Rollup Cube GroupingSets Having Qualify Order Ordered Limit LimitOptions Offset Fetch Distinct
    Window WindowSpec Filter WithinGroup IgnoreNulls RespectNulls All Any Alias Column Star Identifier Var Tuple
    Literal Null Boolean National RawString ByteString HexString BitString Placeholder Parameter Interval
    IntervalSpan AtTimeZone Bracket Slice Between In DataType DataTypeParam CharacterSet JSONKeyValue JSONPath
    JSONPathRoot JSONPathKey JSONPathSubscript JSONPathWildcard WeekStart
""")
_TABLE_PARTS = _words("this db catalog alias joins only")
# sqlglot may read `(DESC t)` or `ONLY t` as a name with an alias, where the server reads the table `t`.
_BEFORE_A_TABLE = _words("desc describe lateral only pivot pivot_longer pivot_wider show summarize unpivot")

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_REST_OF_LINE = r"[^\r\n\v\f\x1c-\x1e\x85\u2028\u2029]*+(?=\r?\n|\Z)"
_UNUSABLE = re.compile(r"[\0\ud800-\udfff]")
_NAME_PART = r'"((?:[^"]|"")+)"|`([^`]+)`|([^."`]+)'


def _quoted(quote: str) -> str:
    """Text that ends at the same quote whether or not the server reads a backslash as an escape.

    That is a setting of the session. A last `'\\'` is safe too: the other reading never ends, and fails.
    """
    return (
        rf"{quote}(?:[^{quote}\\]|{quote}{quote}|\\[^{quote}])*+(?:{quote}|\\{quote}(?![^{quote}]*+{quote}))"
    )


_STANDARD_QUOTES = _quoted("'") + "|" + _quoted('"')
_QUOTES_WITHOUT_ESCAPES = r"""'(?:[^']|'')*+'|"(?:[^"]|"")*+\""""
_DOLLAR_QUOTES = r"(?P<tag>\$(?:[A-Za-z_][A-Za-z0-9_]*+)?\$)(?s:.*?)(?P=tag)"


@dataclass(frozen=True)
class _Dialect:
    """`bare_case` and `quoted_case` fold a table's name. `sees_all` says when each query of a `WITH` can
    name all the others, and itself: `always`, under `recursive`, or `never`.
    """

    quotes: str
    symbols: str
    line_comment: str = "--"
    bare_case: dict[int, int] | None = None
    quoted_case: dict[int, int] | None = None
    sees_all: str = "never"

    @cached_property
    def lexeme(self) -> re.Pattern[str]:
        # Servers differ on nested comments, and MySQL runs what is in `/*! */`, `/*M! */` and `/*+ */`.
        return re.compile(
            rf"""(?P<blank>[ \t\r\n\f]++|(?:{self.line_comment}){_REST_OF_LINE}
                |/\*(?![!+]|[Mm]!)(?:(?!/\*|\*/)(?s:.))*+\*/)
            |(?P<quoted>(?:[BbEeNnRrXx](?='))?(?:{self.quotes}))
            |(?P<word>(?![Uu]&['"])[^\W\d][\w$]*+)
            |(?P<number>(?>0x[0-9A-Fa-f]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[Ee][-+]?[0-9]+)?)(?![\w$.]))
            |(?P<symbol>{self.symbols}|(?!--|/\*|//|\.[0-9])[-+*/%<>=!~^&|(),.;?])""",
            re.VERBOSE,
        )

    def fold(self, name: str, quoted: bool) -> str:
        return name.translate((self.quoted_case if quoted else self.bare_case) or {})


_DIALECTS = {
    "bigquery": _Dialect(f"{_STANDARD_QUOTES}|{_quoted('`')}", r"[\[\]]|@\w++", r"--|\#"),
    "duckdb": _Dialect(_STANDARD_QUOTES, r"[\[\]]|//|:(?!=)|\$[0-9]++", "--", _LOWER, _LOWER),
    "mysql": _Dialect(f"{_STANDARD_QUOTES}|{_quoted('`')}", r":\w++(?!\()", r"--(?=[ \t\r\n]|\Z)|\#"),
    "postgres": _Dialect(
        f"{_STANDARD_QUOTES}|{_DOLLAR_QUOTES}",
        r"[\[\]]|:(?!=)|\$[0-9]++|@>|@@(?!\w)|<@|\#>",
        bare_case=_LOWER,
        sees_all="recursive",
    ),
    "snowflake": _Dialect(_STANDARD_QUOTES, r"[\[\]]|:(?!=)", "--|//", _UPPER),
    # To SQLite, `:name(...)` is one parameter, whatever quotes the brackets hold.
    "sqlite": _Dialect(
        _QUOTES_WITHOUT_ESCAPES + r"|`(?:[^`]|``)*+`|\[[^\]]*+\]",
        r"[:@]\w++(?![(:$])",
        bare_case=_LOWER,
        quoted_case=_LOWER,
        sees_all="always",
    ),
}

_parsing = ContextVar("parsing", default=False)


class _RefusedError(Exception):
    """The query does more than read, or cannot be shown not to."""


class _Lexeme(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def check_dialect(dialect: str) -> None:
    """Raises `ValueError` if queries in `dialect` cannot be judged here."""
    if dialect not in _DIALECTS:
        raise ValueError(f"`{dialect[:80]}` is not a known SQL dialect: use one of {', '.join(_DIALECTS)}")
    try:
        _sqlglot()
    except ImportError:
        raise ValueError(
            "`sql_reads` needs sqlglot: install the `sql` extra from the checkout, with `pip install '.[sql]'`"
        ) from None


def reads_only(query: object, tables: tuple[str, ...], dialect: str) -> bool | None:
    """Whether `query` is one query that reads only `tables`, changes and locks nothing, and calls only
    harmless functions. Unknown if it is not text. `dialect` must have passed `check_dialect`.
    """
    if not isinstance(query, str):
        return None
    try:
        lexemes = _lexemes(query, _DIALECTS[dialect])
        calls = set(_calls(lexemes))
        reading = _Reading(dialect, _table_names(tables, dialect))
        reading.walk(_parse(query, lexemes, dialect))
    except _RefusedError:
        return False
    # A `SELECT` that the walk did not reach is one that sqlglot dropped, and the server would run.
    selects = {str(each.start) for each in lexemes if each.text == "select"}
    return calls <= reading.column_lists and selects == reading.selects


def _require(condition: object) -> None:
    if not condition:
        raise _RefusedError


def _lexemes(query: str, dialect: _Dialect) -> list[_Lexeme]:
    """The query without its comments and final semicolons, and with its bare words in lower case."""
    _require(len(query) <= MAX_QUERY_CHARACTERS and not _UNUSABLE.search(query))
    lexemes: list[_Lexeme] = []
    at = 0
    while at < len(query):
        match = dialect.lexeme.match(query, at)
        if match is None or len(lexemes) > MAX_LEXEMES:
            raise _RefusedError
        if match.lastgroup and match.lastgroup != "blank":
            # sqlglot finds keywords with `upper`, which turns a few other letters into ASCII ones.
            _require(not match["word"] or match[0].isascii() or not match[0].upper().isascii())
            text = match[0].translate(_LOWER) if match["word"] else match[0]
            lexemes.append(_Lexeme(match.lastgroup, text, *match.span()))
        at = match.end()
    while lexemes and lexemes[-1].text == ";":
        lexemes.pop()
    _require(lexemes and lexemes[0].text in ("select", "with", "values", "("))
    return lexemes


def _calls(lexemes: list[_Lexeme]) -> Iterator[int]:
    """Where each name starts that has a bracket after it and is not known to be harmless.

    Refuses on the way the words and nesting that no plain query has.
    """
    texts = ["", "", "", *(each.text for each in lexemes)]
    # For each open bracket: the word before it, or `select` once the bracket holds one.
    owners = [""]
    for index, (_, text, _, _) in enumerate(lexemes):
        schema, dot, name = texts[index : index + 3]
        _require(text != ";" and text not in _REFUSED_WORDS)
        if text == "(" and index and lexemes[index - 1].kind in ("word", "quoted"):
            built_in = dot != "." or (schema == "pg_catalog" and texts[index - 1] != ".")
            if not (built_in and (name in HARMLESS_FUNCTIONS or name in _BEFORE_A_BRACKET)):
                yield lexemes[index - 1].start
        if text in ("(", "["):
            owners.append(name if name in _WORDY_FUNCTIONS else "")
        elif text in (")", "]"):
            owners.pop()
        elif text == "select":
            owners[-1] = text
        elif text == "from":
            _require(owners[-1] or (dot in ("is", "not") and name == "distinct"))
        elif text == "for":
            _require(owners[-1] in _WORDY_FUNCTIONS)
        _require(0 < len(owners) <= MAX_NESTING + 1)


@cache
def _sqlglot() -> Any:
    import sqlglot

    # sqlglot's warnings quote the query. The application's own use of sqlglot still logs.
    logging.getLogger("sqlglot").addFilter(lambda _: not _parsing.get())
    return sqlglot


def _parse(query: str, lexemes: list[_Lexeme], dialect: str) -> Any:
    """sqlglot's tree, in which each `SELECT` has its position as a comment."""
    pieces, at = [], 0
    for each in lexemes:
        pieces.append(" " * (each.start - at) + query[each.start : each.end])
        at = each.end
    text = "".join(pieces)
    reader = _sqlglot().Dialect.get_or_raise(dialect)
    silenced = _parsing.set(True)
    try:
        tokens = reader.tokenize(text)
        quoted = {each.end for each in lexemes if each.kind == "quoted"}
        _require(
            quoted == {each.end + 1 for each in tokens if _is_quoted(each.token_type.name, text[each.end])}
        )
        for token in tokens:
            _require(not token.comments)
            if token.token_type.name == "SELECT":
                token.comments = [str(token.start)]
        (tree,) = reader.parser(max_nodes=_SPARE_NODES + _NODES_PER_LEXEME * len(lexemes)).parse(tokens, text)
    except Exception:
        # On malformed text sqlglot raises `IndexError`, `RecursionError` and more, beside its own errors.
        raise _RefusedError from None
    finally:
        _parsing.reset(silenced)
    return tree


def _is_quoted(token_type: str, last: str) -> bool:
    return token_type.endswith(("STRING", "IDENTIFIER")) and not last.isalnum()


@lru_cache(maxsize=256)
def _table_names(tables: tuple[str, ...], dialect: str) -> frozenset[tuple[str, ...]]:
    """The policy's names, folded as they would be in a query. A malformed one allows nothing."""
    fold = _DIALECTS[dialect].fold
    return frozenset(
        tuple(
            fold(bare or ticked or quoted.replace('""', '"'), not bare)
            for quoted, ticked, bare in re.findall(_NAME_PART, table)
        )
        for table in tables
        if re.fullmatch(rf"(?:{_NAME_PART})(?:\.(?:{_NAME_PART}))*", table)
    )


class _Reading:
    """One walk over a tree. It notes each `SELECT`, and each name like `t` in `AS t(a, b)`, by position."""

    def __init__(self, dialect: str, tables: frozenset[tuple[str, ...]]) -> None:
        self._dialect = dialect
        self._rules = _DIALECTS[dialect]
        self._tables = tables
        self._exp = _sqlglot().exp
        self.selects: set[str] = set()
        self.column_lists: set[int] = set()

    def walk(self, tree: Any) -> None:
        _require(isinstance(tree, self._exp.Query | self._exp.Values))
        # Each node waits with the names of the `WITH` queries that it can see.
        pending: list[tuple[Any, frozenset[str]]] = [(tree, frozenset())]
        # The part of a recursive query that can see the query itself, by the part's `id`.
        recursive_parts: dict[int, str] = {}
        while pending:
            node, visible = pending.pop()
            if id(node) in recursive_parts:
                visible |= {recursive_parts[id(node)]}
            if clause := node.args.get("with_"):
                recursive = clause.args.get("recursive")
                names = [self._name(each.args["alias"].this) for each in clause.expressions]
                if self._rules.sees_all == "always" or (recursive and self._rules.sees_all == "recursive"):
                    visible = visible.union(names)
                _require(not clause.args.get("search"))
                for name, each in zip(names, clause.expressions, strict=True):
                    # Anywhere else in its own body, some servers read the name as the table of that name.
                    if recursive and type(each.this) is self._exp.Union and not each.this.args.get("by_name"):
                        recursive_parts[id(each.this.expression)] = name
                    pending.append((each, visible))
                    visible |= {name}
            self._check(node, visible)
            pending += [(child, visible) for child in node.iter_expressions() if child is not clause]

    def _name(self, identifier: Any) -> str:
        _require(isinstance(identifier, self._exp.Identifier))
        return self._rules.fold(identifier.name, identifier.quoted)

    def _check(self, node: Any, visible: frozenset[str]) -> None:
        exp, kind = self._exp, type(node).__name__
        _require(kind in _QUERY_NODES or isinstance(node, exp.Func | exp.Binary | exp.Unary))
        self.selects.update(node.comments or ())
        match kind:
            case "Table":
                self._check_table(node, visible)
            case "From" | "Join":
                _require(isinstance(node.this, exp.Table | exp.Subquery | exp.Values | exp.Lateral))
            case "Alias":
                _require(isinstance(node.parent, exp.Select))
            case "Lateral":
                _require(isinstance(node.this, exp.Subquery))
            case "TableAlias" if node.columns and node.this:
                self.column_lists.add(node.this.meta.get("start"))
            case "Anonymous":
                # A keyword such as `filter` can also be the name of somebody's function.
                _require(node.name.translate(_LOWER) in HARMLESS_FUNCTIONS | {"row", "all", "some"})
            case "In":
                # SQLite reads a table in `x IN name`.
                _require(not node.args.get("field"))
            case "DataType":
                # A cast to a type that the database defines runs that type's functions.
                _require(node.this.name != "USERDEFINED")
            case "Dot" if self._dialect == "postgres":
                # Postgres reads `(value).name` as `name(value)`, and `row.name` as `name(row)`.
                _require(isinstance(node.this, exp.Identifier))
            case "Column" if self._dialect == "postgres" and node.table:
                _require(not node.name.lower().startswith("pg_"))

    def _check_table(self, table: Any, visible: frozenset[str]) -> None:
        _require(all(key in _TABLE_PARTS for key, value in table.args.items() if value))
        parts = [table.args.get(key) for key in ("catalog", "db", "this")]
        name = tuple(self._name(part) for part in parts if part is not None)
        bare = table.name.lower() if len(name) == 1 and not table.this.quoted else None
        _require(bare not in _BEFORE_A_TABLE)
        is_dual = self._dialect == "mysql" and bare == "dual"
        _require(name in self._tables or (len(name) == 1 and (name[0] in visible or is_dual)))
