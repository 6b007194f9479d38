"""Flow rules."""

from pathlib import Path

import pytest

from tests.analysis.diff.pairs import compare, verdict


def policy(sink="{args: [to]}", labels="untrusted: [read]", tool="send"):
    return f"default_policy: {{mode: allow}}\nflow: {{{labels}, sinks: {{'{tool}': {sink}}}}}"


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        (policy(), "default_policy: {mode: allow}"),
        (policy("{args: [to, cc]}"), policy()),
        (policy("{}"), policy()),
        (policy(), policy("{args: [to.address]}")),
        (policy("{args: [to], links: [body]}"), policy()),
        (policy(), policy("{args: [to], known: ['*@corp.example']}")),
        (policy(), policy("{args: [to], from: {read: sender}}")),
        (policy("{args: [to], otherwise: deny}"), policy()),
        (policy("{args: [to], approvers: [a]}"), policy()),
        (policy("{args: [to], approvers: [a]}"), policy("{args: [to], approvers: [a, b]}")),
        (policy(), policy("{args: [to], expires_in: 2h}")),
        (policy("{keep_out: ['hr_*']}"), policy("{keep_out: [hr_pay]}")),
        (policy(tool="send*"), policy()),
        (policy(), policy(labels="untrusted: []")),
        (policy(labels="untrusted: ['read*']"), policy()),
        (policy(), policy(labels="untrusted: [read], trusted: [contacts]")),
        (policy(), policy(labels="untrusted: [read], trusted: [memory]")),
        (policy(labels="untrusted: ['*']"), policy(labels="untrusted: ['*'], trusted: ['get_*']")),
        (policy(labels="untrusted: ['*', 'skill:*']"), policy(labels="untrusted: ['*']")),
    ],
)
def test_a_loosened_flow_rule_is_a_widening_and_its_reverse_a_narrowing(strict, loose):
    forward, back = compare(strict, loose), compare(loose, strict)

    assert {change.kind for change in forward.widened} == {"flow"}
    assert not forward.narrowed and not forward.undecided
    assert back.safe and len(back.narrowed) == len(forward.widened)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            policy("{args: [to, cc]}"),
            policy("[{args: [cc]}, {args: [args.to], otherwise: approval_required}]"),
        ),
        (policy(labels="untrusted: ['read*']"), policy(labels="untrusted: [read, 'read?*', memory]")),
    ],
)
def test_the_same_rules_written_another_way_are_no_change(old, new):
    assert verdict(compare(old, new)) == "same"


def test_the_command_names_the_dropped_check_and_fails(cli):
    Path("old.yaml").write_text(policy("{args: [to, cc]}"))
    Path("new.yaml").write_text(policy())
    done = cli("diff", "old.yaml", "new.yaml")

    assert done.returncode == 1
    assert "Widened\n  send\n    the check on `cc` is dropped" in done.stdout
