"""Each stated limit. Those that take seconds to reach are lowered first."""

from pathlib import Path

import pytest

from hexgate import PolicyError, load_policy_set
from hexgate.policy import bounds as budget
from hexgate.policy import document
from hexgate.policy.load import inheritance, loader
from tests.policy.asking import allowing, codes, decide, error, load

MIB = 1024 * 1024


def test_a_file_or_folder_over_16_mib_is_refused():
    Path("roles").mkdir()
    for name, size in (("p.yaml", 16 * MIB + 1), ("roles/a.yaml", 9 * MIB), ("roles/b.yaml", 9 * MIB)):
        Path(name).write_bytes(b"#" * size)
    for path in ("p.yaml", "roles"):
        with pytest.raises(PolicyError, match="than 16 MiB"):
            load_policy_set(path)
    assert codes("#" * (16 * MIB + 1)) == ["too-large"]


def test_too_many_role_files_are_refused(monkeypatch):
    monkeypatch.setattr(loader, "MAX_ROLE_FILES", 2)
    for name in "abc":
        Path(f"{name}.yaml").touch()
    with pytest.raises(PolicyError, match="has 3 role files"):
        load_policy_set(".")


def test_yaml_nests_48_deep_and_no_more():
    def nested(depth):
        return "consts: {a: " + "[" * (depth - 2) + "]" * (depth - 2) + "}"

    assert load(nested(48)).roles
    assert codes(nested(49)) == codes(nested(200)) == ["too-deep"]
    # Newer releases of libyaml refuse this before it gets to us.
    assert codes(nested(500_000)) in (["too-deep"], ["yaml"])


def chained_aliases(levels, width):
    lines = (f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]\n" for n in range(levels))
    return "consts:\n  a0: &a0 x\n" + "".join(lines)


def test_aliases_cannot_multiply_size_or_depth():
    assert codes(chained_aliases(levels=9, width=10)) == ["too-large"]
    assert codes(chained_aliases(levels=60, width=1)) == ["too-deep"]
    assert codes("consts: &a {b: *a}") == ["yaml"]
    assert codes(f"consts: {{a: &a {'x' * 100_000}, b: [{'*a, ' * 1000}]}}") == ["too-large"]


def test_too_many_values_are_refused(monkeypatch):
    monkeypatch.setattr(document, "MAX_VALUES", 100)
    assert load({"consts": {"a": [1] * 95}}).roles
    assert codes({"consts": {"a": [1] * 96}}) == codes({"consts": {"a": [[]] * 96}}) == ["too-large"]


@pytest.mark.parametrize(
    "nested",
    [
        lambda n: "(" * n + "args.x == 1" + ")" * n,
        lambda n: "not " * n + "args.x == 1",
        lambda n: "any(args.l, " * n + ". == 1" + ")" * n,
        lambda n: "args.x != " + "[" * n + "1" + "]" * n + " or args.x == 1",
    ],
)
def test_an_expression_nests_48_deep_and_no_more(nested):
    assert decide(allowing(nested(48)), args={"x": 1, "l": [1]})
    assert codes(allowing(nested(49))) == codes(allowing(nested(10_000))) == ["too-deep"]


def test_an_expression_is_at_most_262_144_characters():
    assert decide(allowing("1 == 1".ljust(262_144)))
    assert codes(allowing("1 == 1".ljust(262_145))) == ["too-large"]


def test_a_long_chain_of_terms_or_of_parents_needs_no_deep_stack():
    assert decide(allowing(" or ".join(f"args.x == {n}" for n in range(3000))), args={"x": 2999})
    roles = {f"r{n}": {"inherits": [f"r{n + 1}"]} for n in range(3000)} | {"r3000": allowing()}
    assert decide({"roles": roles}, roles=["r0"])


def test_inheritance_and_shared_constraints_cannot_multiply_without_bound(monkeypatch):
    monkeypatch.setattr(inheritance, "MAX_RESOLVED_ENTRIES", 100)
    children = {f"r{n}": {"inherits": ["base"]} for n in range(11)}
    assert codes({"roles": {"base": {"tools": {f"t{n}": {} for n in range(10)}}, **children}}) == [
        "too-large"
    ]
    shared = [f"args.x != {n}" for n in range(10)]
    assert codes({"roles": {"base": {}, **children}, "constraints": shared}) == ["too-large"]


def test_an_expression_that_reads_a_constant_counts_once_for_each_role(monkeypatch):
    def policy(expression):
        children = {f"r{n}": {"inherits": ["base"]} for n in range(10)}
        return {"roles": {"base": allowing(expression, consts={"a": 1}), **children}}

    monkeypatch.setattr(budget, "MAX_EXPRESSION_CHARACTERS", 100)
    assert load(policy("args.x == args.yyy")).roles
    assert codes(policy("args.x == consts.a")) == ["too-large"]


def test_a_file_scope_names_at_most_32_arguments():
    scope = {"arg": [f"p{n}" for n in range(33)]}
    assert codes({"tools": {"t": {"mode": "allow", "file_scope": scope}}}) == ["too-large"]


def test_a_tool_name_over_256_characters_is_denied():
    assert decide({"default_policy": {"mode": "allow"}}, "t" * 256)
    assert not decide({"default_policy": {"mode": "allow"}}, "t" * 257)


def test_reading_stops_after_500_faults_and_long_text_is_cut():
    assert codes({f"k{n}": 1 for n in range(2000)}) == ["unknown-key"] * 500 + ["too-many-faults"]
    assert len(str(error(allowing("x" * 100_000 + " == 1")))) < 1500
