import json

import pytest

from tests.analysis.diff.pairs import allowing, assert_replays, compare, verdict

CUSTOMERS = [f"customer_{number}" for number in range(3000)]
BOTH = "widened narrowed"

EDITS = [
    ("args.n <= 10", "args.n <= 50", "widened"),
    ("args.n < 10", "args.n <= 9", "narrowed"),
    ("args.n <= 10", "10.0 >= args.n", "same"),
    ("args.n <= 10", "not (args.n > 10)", "same"),
    ("args.n <= 0.1", "args.n <= 0.3", "widened"),
    ("args.n <= 9007199254740992", "args.n <= 9007199254740993", "widened"),
    ("args.n <= ctx.max", "args.n <= ctx.max or args.n <= 5", "widened"),
    ("args.n == 1", "args.n == 1 or args.n == true", "widened"),
    ("args.n < 1 or args.n >= 1", "args.n != null", "widened"),
    ("args.x != null", "args.x != null or args.x == null", "widened"),
    ("args.force == false", "args.force != true", "same"),
    ('args.env in ["dev"]', 'args.env in ["dev", "prod"]', "widened"),
    ('args.env in ["a", "b"]', 'args.env == "b" or args.env == "a"', "same"),
    ('args.env != "prod"', 'args.env not in ["prod", "staging"]', "narrowed"),
    ('args.env not in ["prod"]', 'args.env not in ["prod", 1]', "widened"),
    ('args.env not in ["prod"]', "args.env not in []", "widened"),
    ('args.city == "Zürich\\\\u{41}"', 'args.city == "東京"', BOTH),
    pytest.param(
        f"args.c in {json.dumps(CUSTOMERS)}",
        f"args.c in {json.dumps([*CUSTOMERS, 'new'])}",
        "widened",
        id="long",
    ),
    ('args.day < "2025-01-01"', 'args.day <= "2025-01-01"', "widened"),
    ('args.tags == ["a"]', 'args.tags in [["a"], ["b"]]', "widened"),
    ('args.order.region == "eu"', 'args.order.region == "eu" and args.order != null', "same"),
    ('startswith(args.p, "ab")', 'matches(args.p, "^ab")', "same"),
    ('endswith(args.to, "@acme.com")', 'endswith(args.to, "acme.com")', "widened"),
    ('contains(args.q, "ab")', 'contains(args.q, "a") and contains(args.q, "b")', "widened"),
    (r'matches(args.to, "^\\w+@acme\\.com$")', r'matches(args.to, "^\\w+@acme.com$")', "widened"),
    (r'not matches(args.q, "(?i)\\b(drop|alter)\\b")', r'not matches(args.q, "(?i)\\bdrop\\b")', "widened"),
    (r'matches(args.id, "^[A-Z]{2,9}-\\d+$")', r'matches(args.id, "^[A-Z]{2,5}-[0-9]+$")', "narrowed"),
    (r'matches(args.q, "\\pL") and args.n < 1', r'matches(args.q, "\\pL") and args.n < 2', "widened"),
    ("count(args.body) <= 1000", "count(args.body) <= 10000", "widened"),
    ("count(args.to) < 3", "count(args.to) <= 2", "same"),
    ('count(args.s) < 900 and contains(args.s, "x")', 'contains(args.s, "x")', "widened"),
    ("count(args) <= 1 and args.a == 1", "count(args) == 1 and args.a == 1", "same"),
    ("every(args.items, .price <= 10)", "not any(args.items, .price > 10)", "same"),
    ('every(args.to, endswith(., "@a.com"))', 'any(args.to, endswith(., "@a.com"))', BOTH),
    ("every(args.n, . < 5) and count(args.n) < 9", "every(args.n, . < 5) and count(args.n) < 40", "widened"),
    ("every(args.rows, every(., . < 5))", "every(args.rows, every(., . < 6))", "widened"),
    ("every(args.to, . in ctx.known)", "every(args.to, . in ctx.known or . == user.id)", "widened"),
    ('"a" in args.tags', 'any(args.tags, . == "a")', "same"),
    ("args.owner == user.id", 'args.owner == user.id or "admin" in user.roles', "widened"),
    ('agent == "a"', 'agent in ["a", "b"]', "widened"),
    ('role == "op"', 'tool == "act"', "same"),
    ('"op" in user.roles', "count(user.roles) > 0", "same"),
    ('within(args.p, "/srv/app")', 'within(args.p, "/srv/")', "widened"),
    ('within(args.p, "/srv")', 'within(args.p, "/srv/./") or within(args.p, "/srv/app")', "same"),
    ('startswith(args.p, "/srv/")', 'within(args.p, "/srv")', BOTH),
    ('within(args.p, "/srv") and endswith(args.p, ".md")', 'within(args.p, "/srv")', "widened"),
    ({"allowed_paths": ["docs/**"]}, {"allowed_paths": ["docs/**", "src/*.py"]}, "widened"),
    ({"allowed_paths": ["docs/**"]}, {"allowed_paths": ["docs/*", "docs/*/**"]}, "same"),
    ({"denied_paths": [".env", "*.pem"]}, {"denied_paths": [".env"]}, "widened"),
    ({"denied_paths": [".env"]}, {"denied_paths": [".ENV"]}, "same"),
    ({"denied_paths": ["cl\xe9s", "key[!a]"]}, {"denied_paths": ["cl\xe9s"]}, "widened"),
    ({"denied_paths": ["/etc"]}, {"denied_paths": ["/etc", "/srv"]}, "narrowed"),
    ({"allowed_paths": ["/**", "/"]}, {"denied_paths": ["/etc"]}, "narrowed"),
    ({"allowed_paths": ["docs/**"]}, "count(args.p) > 0 and every(args.p, . == 1)", BOTH),
    ({"allowed_paths": ["/srv/**", "/srv"]}, 'within(args.p, "/srv")', "narrowed"),
    ('host(args.url) == "a.com"', 'endswith(host(args.url), "a.com")', "widened"),
    ('startswith(args.url, "https://a.com")', 'host(args.url) == "a.com"', BOTH),
]


@pytest.mark.parametrize(("before", "after", "expected"), EDITS)
def test_an_ordinary_edit_is_decided_and_its_examples_replay(before, after, expected):
    old, new = allowing(before), allowing(after)

    found = compare(old, new)

    assert verdict(found) == expected
    assert_replays(old, new, found)


@pytest.mark.parametrize(
    ("before", "after", "args"),
    [
        ("args.n <= 10", "args.n <= 11", {"n": 11}),
        ('args.env == "dev"', 'args.env in ["dev", "prod"]', {"env": "prod"}),
        (
            'startswith(args.b, "fix/")',
            'startswith(args.b, "fix/") or endswith(args.b, "-wip")',
            {"b": "example-wip"},
        ),
        ('host(args.u) == "a.com"', 'host(args.u) in ["a.com", "b.com"]', {"u": "https://b.com/"}),
    ],
)
def test_an_example_is_one_that_a_person_would_write(before, after, args):
    assert [change.args for change in compare(allowing(before), allowing(after)).widened] == [args]


def test_an_example_carries_the_facts_that_it_needs():
    (change,) = compare(allowing("run.tool_calls < 3"), allowing("run.tool_calls <= 3")).widened

    assert change.facts == {"run": {"tool_calls": 3}}


def test_a_score_is_a_number_that_may_be_absent():
    (lowered,) = compare(allowing("integrity.score >= 0.8"), allowing("integrity.score >= 0.5")).widened
    (dropped,) = compare(allowing("integrity.score >= 0 or integrity.score < 0"), allowing("1 == 1")).widened

    assert 0.5 <= lowered.facts["integrity"]["score"] < 0.8
    assert dropped.facts == {}
    assert verdict(compare(allowing("integrity.flagged == false"), allowing("1 == 1"))) == "widened"


def test_counts_of_calls_are_whole_numbers():
    assert verdict(compare(allowing("run.tool_calls < 3"), allowing("run.tool_calls <= 2"))) == "same"


def test_a_pattern_that_cannot_be_modelled_is_undecided_and_says_why():
    found = compare(allowing(r'matches(args.q, "^\\p{Greek}$")'), allowing(r'matches(args.q, "^\\p{Han}$")'))

    assert verdict(found) == "undecided"
    assert not found.safe
    assert r"\p" in found.undecided[0].reason


def test_running_out_of_time_is_undecided():
    found = compare(allowing("args.n < 1"), allowing("args.n < 2"), seconds=0)

    assert verdict(found) == "undecided"
    assert (found.undecided[0].tool, found.undecided[0].roles) == ("act", ("op",))
