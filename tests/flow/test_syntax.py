from pathlib import Path

import jsonschema
import pytest
import yaml

from hexgate import PolicyError, load_policy_set, parse_policy_set
from hexgate.policy.engine.flow_rules import Label, label_of
from hexgate.policy.load.file_format import json_schema
from tests.flow.office import BOB, EVE, POLICY, READ, Office, send
from tests.support.agents import caller

SINKS = "sinks: {send: {args: [to]}}"


@pytest.mark.parametrize(
    ("block", "code"),
    [
        ("untrusted: [a]", "no-effect"),
        ("untrusted: [a], sinks: {}", "no-effect"),
        (SINKS, "missing-key"),
        (f"untrusted: [a], trusted: [a], {SINKS}", "contradiction"),
        (f"untrusted: ['a|b'], {SINKS}", "bad-name"),
        (f"untrusted: a, {SINKS}", "wrong-type"),
        ("untrusted: [a], sinks: {send: {args: []}}", "empty"),
        ("untrusted: [a], sinks: {send: {arg: [to]}}", "unknown-key"),
        ("untrusted: [a], sinks: {send: {otherwise: allow}}", "unknown-value"),
        ("untrusted: [a], sinks: {send: {otherwise: deny, approvers: [x]}}", "no-effect"),
        ("sinks: {send: {keep_out: [a], from: {b: id}}}", "no-effect"),
    ],
)
def test_a_block_that_would_not_do_what_it_says_does_not_load(block, code):
    with pytest.raises(PolicyError) as raised:
        parse_policy_set(f"flow: {{{block}}}")
    assert [fault.code for fault in raised.value.faults] == [code]


def test_the_editor_schema_accepts_the_policies_in_the_repository():
    files = list((Path(__file__).parents[2] / "benchmarks" / "flow_policies").glob("*.yaml"))
    assert len(files) == 4
    for file in files:
        assert load_policy_set(file).tree.flow.sinks
        jsonschema.validate(yaml.safe_load(file.read_text()), json_schema())


def test_an_exact_name_wins_then_the_closest_glob_then_distrust():
    text = f"flow: {{untrusted: ['*', get_mail, 'a*'], trusted: ['get_*', '*z'], {SINKS}}}"
    flow = parse_policy_set(text).tree.flow
    trusted = [name for name in ("x", "get_mail", "get_day", "az") if label_of(flow, name) is Label.TRUSTED]
    assert trusted == ["get_day"]


async def test_the_blocks_in_a_folders_files_add_up():
    Path("roles").mkdir()
    Path("roles/default.yaml").write_text("default_policy: {mode: allow}\nflow: {untrusted: [read_email]}")
    Path("roles/other.yaml").write_text("flow: {sinks: {'send_*': {args: [to]}}}")
    office = Office(Path("roles"))
    await office.ask(BOB, READ, send(EVE), send(BOB))
    assert office.sent == [BOB]


async def test_a_flow_rule_never_loosens_a_roles_rule():
    rule = """tools: {send_email: {mode: approval_required, approvers: [lead], constraints: [args.body == ""]}}"""
    office = Office(POLICY + rule)
    results = await office.ask(BOB, READ, send(EVE, body="x"), send(EVE), send(BOB), who=caller("any"))

    assert [result.split()[0] for result in results[1:]] == ["[policy_denied]", *["[approval_required]"] * 2]
    assert "read_email" in results[2]
    assert [list(request.approvers) for request in office.runner.control.requests()] == [["lead"]] * 2


async def test_only_the_sinks_approvers_may_answer():
    office = Office(POLICY.replace("otherwise: approval_required", "approvers: [security], expires_in: 5m"))
    await office.ask("go", READ, send(EVE))
    (request,) = office.runner.control.requests()
    assert (list(request.approvers), request.expires_in) == (["security"], 300)
