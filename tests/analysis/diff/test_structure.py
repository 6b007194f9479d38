"""Roles, names, tiers, forbids and gates."""

import pytest

from tests.analysis.diff.pairs import assert_replays, compare, verdict

ALLOW = "{mode: allow}"


def summary(changes):
    return [(change.tool, change.roles, change.old, change.new) for change in changes]


def replayed(old, new):
    found = compare(old, new)
    assert_replays(old, new, found)
    assert not found.undecided
    return found


def test_moving_rules_into_a_mixin_and_a_constant_changes_nothing():
    old = "roles: {a: {tools: {t: {mode: allow, constraints: [args.n <= 5]}}}}"
    new = """
roles:
  base: {is_mixin: true, tools: {t: {mode: allow, constraints: [args.n<=consts.most]}}}
  a: {inherits: [base], consts: {most: 5}}
"""
    assert verdict(compare(old, new)) == "same"


def test_an_inherited_edit_is_one_example_that_names_the_other_roles():
    text = """
roles:
  base: {is_mixin: true, tools: {t: {mode: allow, constraints: [args.n <= %d]}}}
  a: {inherits: [base]}
  b: {inherits: [base]}
  c: {}
"""
    (change,) = replayed(text % 5, text % 6).widened

    assert (change.roles, change.also, change.line) == (("a",), ("b",), 3)


def test_deleting_a_role_hands_its_holders_the_default():
    default = "roles: {default: {tools: {read: {mode: allow}}}%s}"

    found = replayed(default % ", suspended: {}", default % "")

    assert summary(found.widened) == [("read", ("suspended",), "deny", "allow")]


@pytest.mark.parametrize(("constraint", "roles"), [("role == null", ()), ('role == "guest"', ("guest",))])
def test_callers_with_no_role_or_an_unknown_one_are_covered(constraint, roles):
    new = f"tools: {{t: {{mode: allow, constraints: ['{constraint}']}}}}"

    assert summary(replayed("tools: {}", new).widened) == [("t", roles, "deny", "allow")]


def test_a_change_that_needs_two_roles_is_found():
    text = "roles: {a: {tools: {t: {mode: allow}}}, b: {}}\n"
    forbid = """forbid: [{tools: [t], when: '"b" in user.roles'}]"""

    assert summary(replayed(text + forbid, text).widened) == [("t", ("a", "b"), "deny", "allow")]


@pytest.mark.parametrize(
    ("old", "new", "tool"),
    [
        ("tools: {}", f"default_policy: {ALLOW}", "any_other_tool"),
        (f"tools: {{get_a: {ALLOW}}}", f"tools: {{'get_*': {ALLOW}}}", "get_example"),
        (f"tools: {{'*_logs': {ALLOW}, 'delete_*': {{}}}}", f"tools: {{'*_logs': {ALLOW}}}", "delete_logs"),
        (
            "tools: {'a*': {mode: allow, constraints: ['tool != \"abc\"']}}",
            f"tools: {{'a*': {ALLOW}}}",
            "abc",
        ),
    ],
)
def test_names_that_no_rule_lists_are_covered(old, new, tool):
    assert tool in [change.tool for change in replayed(old, new).widened]


def test_a_glob_split_into_parts_that_cover_it_changes_nothing():
    assert verdict(compare(f"tools: {{'a*': {ALLOW}}}", f"tools: {{a: {ALLOW}, 'a?*': {ALLOW}}}")) == "same"


def test_a_long_forbid_list_of_words_is_decided():
    words = ["delete", "drop", "secret", "admin", "purge", "token", "grant", "wipe", "shell", "exec", "kill"]
    text = f"default_policy: {ALLOW}\nforbid: [{{tools: %s}}]"

    found = replayed(*(text % [f"*{word}*" for word in each] for each in (words, words[1:])))

    assert [change.tool for change in found.widened] == ["exampledeleteexample"]


def test_too_many_overlapping_globs_are_undecided(monkeypatch):
    monkeypatch.setattr("hexgate.analysis.diff.names.MAX_STATES", 20)

    assert "undecided" in verdict(compare(f"tools: {{'*a*b*': {ALLOW}}}", f"tools: {{'*a*b**': {ALLOW}}}"))


def test_a_forbid_also_holds_back_missing_values():
    old = f"tools: {{t: {ALLOW}}}\nforbid: [{{tools: [t], when: args.n > 5}}]"
    new = "tools: {t: {mode: allow, constraints: [args.n <= 5]}}"

    assert verdict(compare(old, new)) == "same"


def test_each_step_up_in_outcome_has_its_own_example():
    text = """
tools:
  t: [{mode: allow, constraints: [args.n <= %d]}, {mode: approval_required, constraints: [args.n <= %d]}]
"""
    found = replayed(text % (1, 5), text % (2, 6))

    assert {(change.args["n"], change.old, change.new) for change in found.widened} == {
        (2, "approval_required", "allow"),
        (6, "deny", "approval_required"),
    }


def test_reordered_tiers_can_differ_only_on_an_unusable_value():
    old = "tools: {t: [{mode: approval_required, constraints: [args.n > 5]}, {mode: allow}]}"
    new = "tools: {t: [{mode: allow, constraints: [args.n <= 5]}, {mode: approval_required}]}"

    (change,) = replayed(old, new).widened

    assert (change.old, change.new) == ("deny", "approval_required")
    assert not isinstance(change.args.get("n"), int | float)


def test_counting_unknown_usage_as_zero_is_a_widening():
    text = "tools: {t: {mode: allow, constraints: [user_usage.denials_1h < 5]}}\nusage: {on_unavailable: %s}"

    assert verdict(replayed(text % "deny", text % "allow")) == "widened"


@pytest.mark.parametrize(
    ("block", "tool"),
    [
        ("admission: {mode: allow, constraints: [ctx.staff == true]}", "agent.run"),
        (f"agents: {{billing: {ALLOW}}}", "agent.handoff:example"),
    ],
)
def test_removing_the_last_block_of_a_kind_frees_what_it_gated(block, tool):
    removed, added = compare(block, "tools: {}"), compare("tools: {}", block)

    freed = [(change.tool, change.old, change.new) for change in removed.widened]
    assert (tool, "deny", "allow") in freed
    assert tool in [change.tool for change in added.narrowed]


def test_with_no_skills_block_the_rule_of_the_skill_tool_decides():
    skills, tool = f"skills: {{pdf: {ALLOW}}}\n", f"tools: {{run_skill_script: {ALLOW}}}"

    (freed,) = compare(skills + tool, tool).widened

    assert (freed.tool, freed.through) == ("skill.script:example", "run_skill_script")
    assert verdict(compare("tools: {}", skills)) == "widened"


def test_a_forbid_on_an_agent_counts_while_its_gate_is_off():
    found = compare("forbid: [{tools: ['agent.handoff:billing']}]", f"agents: {{billing: {ALLOW}}}")

    assert "agent.handoff:billing" in [change.tool for change in found.widened]


def test_no_longer_naming_an_agent_frees_it_if_it_is_the_root_or_a_step():
    text = "agents: {billing: {mode: allow}%s}"

    (change,) = compare(text % ", cleanup: {mode: deny, via: [handoff]}", text % "").widened

    assert change.tool == "agent.handoff:cleanup"
    assert change.reason.endswith("if it is the root agent or a step of a workflow")


def test_a_new_agent_behind_a_gate_is_a_widening():
    text = "agents: {billing: {mode: allow}%s}"

    found = compare(text % "", text % ", payroll: {mode: allow, via: [handoff]}")

    assert [(change.tool, change.new) for change in found.widened] == [("agent.handoff:payroll", "allow")]


def test_deleting_a_deny_on_a_control_tool_frees_it():
    (change,) = compare("tools: {transfer_to_agent: {mode: deny}}", "tools: {}").widened

    assert (change.tool, change.old, change.new) == ("transfer_to_agent", "deny", "allow")


def test_deleting_a_deny_on_an_agent_used_as_a_tool_frees_it():
    agents = f"agents: {{billing: {ALLOW}}}\n"

    (change,) = compare(agents + "tools: {billing: {mode: deny}}", agents).widened

    assert (change.tool, change.through) == ("agent.tool:billing", "billing")


def test_an_empty_role_can_free_a_control_tool_for_those_who_hold_it_beside_another():
    text = "roles: {locked: {tools: {finish_task: {mode: deny}}}%s}"

    (change,) = compare(text % "", text % ", extra: {}").widened

    assert (change.tool, set(change.roles)) == ("finish_task", {"locked", "extra"})
