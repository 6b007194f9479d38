"""YAML that would be read as something looser than its author meant, if it were read at all."""

from pathlib import Path

import pytest

from hexgate import PolicyError, load_policy_set
from hexgate.policy import document
from hexgate.policy.faults import Source
from hexgate.policy.load.file_format import json_schema
from hexgate.policy.load.loader import compile_sources
from tests.policy.asking import codes, decide, error, load

OPEN = "default_policy: {mode: allow}\n"
SHUT = "consts: {shut: &shut {t: {mode: deny}}}\n"


def rule(more):
    return f"tools: {{t: {{mode: approval_required, {more}}}}}"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("forbid: [{tools: [t]}]\n---\n" + OPEN, "yaml"),
        (OPEN + "forbid: [{tools: [t]}]\0", "encoding"),
        (OPEN + "tools: {[t, u]: {mode: deny}}", "wrong-type"),
        (OPEN + "tools: {<<: shut}", "yaml"),
        (OPEN + SHUT + "tools: {<<: [*shut, other]}", "yaml"),
        (OPEN + SHUT + "tools: {<<: *shut, <<: {}}", "yaml"),
        (OPEN + "forbid: [{tools: [!env TOOL]}]", "yaml-tag"),
        (OPEN + "forbid: [{tools: [!env 'TOOL']}]", "yaml-tag"),
        (OPEN + "forbid: [{tools: !!str [t]}]", "yaml-tag"),
        (OPEN + "forbid: [{when: args.x == 1}]", "missing-key"),
        (OPEN + "forbid: [{tools: [t], when: }]", "wrong-type"),
        (OPEN + "forbid: [{tools: [[t]]}]", "wrong-type"),
        (OPEN + "tools: [t]", "wrong-type"),
        (OPEN + "tools: {t: []}", "empty"),
        (OPEN + "tools: {t: {mode: [deny]}}", "wrong-type"),
        (OPEN + "tools: {t: {mode: }}", "wrong-type"),
        (OPEN + "admission: deny", "wrong-type"),
        (OPEN + "guards: {g: {}}", "missing-key"),
        *(
            (OPEN + f"guards: {{g: {{enabled: {each}}}}}", "wrong-type")
            for each in ("0", "''", "'no'", "[]", "010")
        ),
        *((rule(f"approvers: [{each}]"), "wrong-type") for each in ("' '", "null", "no", "7")),
        *(
            (rule(f"expires_in: {each}"), "wrong-type")
            for each in ("0s", "15", "-1h", "3661d", "[1h]", "soon")
        ),
        *(
            (rule(f"trust: {{min_tier: {each}}}"), "wrong-type")
            for each in ("-1", "5", "1.5", "true", "'2'", "[2]")
        ),
        (rule("limits: [{calls: 1}]"), "missing-key"),
        (rule("limits: [{calls: 1, per: [user]}]"), "wrong-type"),
        ("allow everything", "wrong-type"),
    ],
)
def test_a_restriction_that_cannot_be_read_is_refused_and_never_dropped(text, code):
    assert codes(text) == [code]


@pytest.mark.parametrize(("word", "mixin"), [("yes", True), ("Off", False), ("TRUE", True)])
def test_a_loose_boolean_is_read_where_only_a_boolean_can_be_meant(word, mixin):
    assert ("a" in load(f"roles: {{a: {{is_mixin: {word}}}, b: }}").roles) is not mixin


def test_of_several_merged_mappings_the_first_wins():
    assert not decide(SHUT + "tools: {<<: [*shut, {t: {mode: allow}}]}")
    assert decide(SHUT + "tools: {<<: [{t: {mode: allow}}, *shut]}")


def test_a_quoted_merge_key_and_a_string_tag_are_text():
    assert load("consts: {'<<': {a: !!str 010}}").tree.roles["default"].consts == {"<<": {"a": "010"}}


def test_an_alias_counts_as_deep_as_its_deepest_branch():
    deep = "[" * 30 + "]" * 30
    assert codes(f"consts: {{a: &a [{deep}, 1], b: {'[' * 20}*a{']' * 20}}}") == ["too-deep"]


@pytest.mark.parametrize("collection", ["[{0}, {0}, {0}]", "{{a: {0}, b: {0}, c: {0}}}"])
def test_aliases_are_counted_in_a_short_file_beside_one_that_has_none(collection, monkeypatch):
    monkeypatch.setattr(document, "MAX_VALUES", 1000)
    lines = [f"  k{n + 1}: &k{n + 1} {collection.format(f'*k{n}')}" for n in range(6)]
    sources = [Source("a.yaml", "\n".join(["consts:", "  k0: &k0 1", *lines])), Source("b.yaml")]

    with pytest.raises(PolicyError, match=r"a\.yaml:[78]:\d\d: error\[too-large\]"):
        compile_sources(sources, role_per_file=True)


def test_values_after_the_deepest_allowed_nesting_are_counted(monkeypatch):
    monkeypatch.setattr(document, "MAX_VALUES", 100)
    deep = "[" * (document.MAX_DEPTH - 2) + "]" * (document.MAX_DEPTH - 2)
    assert codes(f"consts: {{a: {deep}, b: {[1] * 100}}}") == ["too-large"]


def test_a_file_over_the_size_limit_is_refused_though_its_start_is_a_policy(monkeypatch):
    start = (OPEN + "# " + "é" * 20 + "\n").encode()
    monkeypatch.setattr(document, "MAX_BYTES", len(start))
    Path("p.yaml").write_bytes(start)
    assert load_policy_set("p.yaml").roles

    Path("p.yaml").write_bytes(start + b"\nforbid: [{tools: [t]}]")
    with pytest.raises(PolicyError, match="too-large"):
        load_policy_set("p.yaml")


def test_a_name_that_no_file_can_have_is_a_policy_error():
    with pytest.raises(PolicyError, match="unreadable"):
        load_policy_set("p\0.yaml")


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("tools: {}\nconsts: {a: \x01}", (2, 13)),
        ("tools: {}\nconsts: {a: ]}", (2, 13)),
        ("consts: {x: 1}\nconstraints: [args.x == 1 and args.xx == 1 and x == 1]", (2, 48)),
        ("constraints: ['args.x == 1\n and x == 1']", (2, 6)),
    ],
)
def test_a_fault_is_placed_where_it_stands(text, place):
    assert error(text).faults[0].span[1:3] == place


def test_a_fault_far_along_a_line_is_shown_above_its_carets():
    _, text, carets, _ = str(error("{consts: {a: " + "a" * 500 + "}, tols: {}}")).splitlines()
    assert text[carets.index("^") : len(carets)] == "tols"


def test_the_schema_refuses_what_the_loader_refuses():
    forbid = json_schema()["then"]["properties"]["forbid"]["items"]
    assert (forbid["required"], forbid["additionalProperties"]) == (["tools"], False)
    assert forbid["properties"]["tools"]["minItems"] == 1


def test_the_aliases_of_short_role_files_are_counted_together(monkeypatch):
    monkeypatch.setattr(document, "MAX_VALUES", 1000)
    text = f"consts: {{a: &a [{'1,' * 25}], b: [{'*a,' * 25}]}}"

    with pytest.raises(PolicyError, match=r"b\.yaml.*too-large"):
        compile_sources(
            [Source("a.yaml", text), Source("b.yaml", text), Source("c.yaml")], role_per_file=True
        )
