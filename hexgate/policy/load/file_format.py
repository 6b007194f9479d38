"""How a policy file is written: roles, and what stands beside them."""

from __future__ import annotations

from typing import Any

from hexgate.policy.engine.tree import Forbid
from hexgate.policy.faults import Faults
from hexgate.policy.load import shapes as s
from hexgate.policy.load.data_format import LOOKUPS, PRICES
from hexgate.policy.load.flow_format import FLOW
from hexgate.policy.load.rule_format import (
    AGENT_RULE,
    CONSTRAINT,
    EXPRESSION,
    RULE,
    RUN_RULE,
    SKILL_RULE,
    TOOL_RULE,
    check_tool_name,
)


def _forbid(fields: s.Fields, faults: Faults) -> Forbid:
    for node in fields["tools"]:
        check_tool_name(node.text, node.span, faults)
    tools = tuple(node.text for node in fields["tools"])
    return Forbid(fields.key("tools"), tools, fields.get("when"), fields.get("reason"))


_FORBID = s.Record(
    "a forbid rule",
    {
        "tools": (
            s.ListOf(s.Text("a tool's name or a glob", located=True), empty=False),
            "List the tools, by name or glob.",
        ),
        "when": (EXPRESSION, "Forbids unless this is false. With none, it always forbids."),
        "reason": (s.Text(), "What the model and the record are told."),
    },
    required=("tools",),
)
_GUARD = s.Record("a guard switch", {"enabled": (s.Boolean(), "Write true or false.")}, required=("enabled",))
_USAGE = s.Record(
    "the usage block",
    {
        "on_unavailable": (
            s.OneOf("choice", "allow", "deny"),
            "Whether usage counts as zero where none is known.",
        )
    },
)
_VERSION = {"version": (s.OneOf("version", 1), "The version of the policy format.")}
_CONSTRAINTS = "Expressions that every call must pass."

_BODY: dict[str, tuple[s.Shape, str]] = {
    "tools": (s.MapOf(TOOL_RULE), "A rule, or a list of tiers, for each tool name or glob."),
    "default_policy": (RULE, "The rule for tools that are not listed. The default is deny."),
    "constraints": (s.ListOf(CONSTRAINT), _CONSTRAINTS),
    "consts": (s.MapOf(s.Value()), "Values that expressions read as consts.name."),
    "admission": (s.Nullable(RUN_RULE), "The rule for starting a run."),
    "model": (s.Nullable(RUN_RULE), "The rule for each request to a model."),
    "agents": (s.MapOf(AGENT_RULE), "A rule for reaching each other agent."),
    "skills": (s.MapOf(SKILL_RULE), "A rule for using each skill."),
    "guards": (s.MapOf(_GUARD), "Switches for the runner's guards, by function name."),
    "usage": (s.Nullable(_USAGE), "How agent_usage and user_usage read outside a run."),
    **_VERSION,
}
_FAMILY: dict[str, tuple[s.Shape, str]] = {
    "inherits": (
        s.ListOf(s.Text("a role's name", located=True)),
        "Roles to start from, applied left to right.",
    ),
    "is_mixin": (s.Boolean(), "A mixin can be inherited, and never selected."),
}
WHOLE_POLICY: dict[str, tuple[s.Shape, str]] = {
    "forbid": (s.ListOf(s.Built(_FORBID, _forbid)), "Denials that beat every role."),
    "flow": (FLOW, "Where the values that sinks are given may come from."),
    "lookups": (LOOKUPS, "Calls of the application's functions, which rules read as lookup.name."),
    "prices": (PRICES, "What each model costs, where LiteLLM's table lacks it or differs."),
}
_RESOLVED = {"_resolved": (s.Boolean(), "Marks generated output, in which `tools` may hold reserved keys.")}

ROLE = s.Record("a role", _BODY | _FAMILY)
ROLE_FILE = s.Record("a role file", _BODY | _FAMILY | WHOLE_POLICY)
FLAT_FILE = s.Record("a policy with no `roles`", _BODY | WHOLE_POLICY | _RESOLVED)
ROLES_FILE = s.Record(
    "a policy with `roles`",
    {
        "roles": (
            s.MapOf(s.Nullable(ROLE)),
            "Each role by name. `default` serves callers with no known role.",
        ),
        "constraints": (s.Nullable(s.ListOf(CONSTRAINT)), _CONSTRAINTS),
        **WHOLE_POLICY,
        **_VERSION,
        **_RESOLVED,
    },
    required=("roles",),
)


def json_schema() -> dict[str, Any]:
    """The format as JSON Schema, for editors."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Hexgate policy",
        "if": {"required": ["roles"]},
        "then": ROLES_FILE.schema(),
        "else": s.Record("a file", ROLE_FILE.fields | FLAT_FILE.fields).schema(),
    }
