"""One policy in each engine's own language: three tools, two of them constrained.

Each function gives `decide(tool, args) -> result` and `allowed(result) -> bool`. Only the first is
timed. This file is imported in each rival's own environment.
"""

import json
import tempfile
from pathlib import Path

SAFE = ["dev", "staging"]
POLICY = """
roles:
  operator:
    tools:
      read_logs: {mode: allow}
      restart_service:
        mode: allow
        constraints: ['args.env in ["dev", "staging"]']
      scale_deployment:
        mode: allow
        constraints: ['args.replicas <= 10', 'args.env in ["dev", "staging"]']
"""
CEL_RULES = {
    "read_logs": "true",
    "restart_service": 'args.env in ["dev", "staging"]',
    "scale_deployment": 'args.replicas <= 10 && args.env in ["dev", "staging"]',
}


def expected(tool, args):
    limits = {"read_logs": True, "restart_service": args["env"] in SAFE}
    return limits.get(tool, args["env"] in SAFE and args["replicas"] <= 10)


def policy_file(text):
    path = Path(tempfile.mkdtemp(dir="."), "policy.yaml")
    path.write_text(text)
    return path


def hexgate_adk(scopes):
    from hexgate import HexgateContext, PolicyEnforcer, load_policy_set

    scopes.enter_context(HexgateContext(user_id="ana", user_roles=["operator"]).sync_scope())
    return PolicyEnforcer(load_policy_set(policy_file(POLICY))).decide, lambda decision: decision.allowed


def pypi_hexgate(scopes):
    from hexgate.security import load_policy_set
    from hexgate.security.enforcer import PolicyEnforcer

    from hexgate.runtime import HexgateContext

    scopes.enter_context(HexgateContext(user_id="ana", user_roles=["operator"]).sync_scope())
    return PolicyEnforcer(load_policy_set(policy_file(POLICY))).decide, lambda decision: decision.allowed


def cel(scopes):
    """CEL has no roles or tools, so it is given only the precompiled expression of the right rule."""
    import cel

    programs = {tool: cel.compile(text).execute for tool, text in CEL_RULES.items()}
    return lambda tool, args: programs[tool]({"args": args}), bool


def cel_flat(scopes):
    """CEL is quicker when each argument is a variable of its own."""
    import cel

    programs = {tool: cel.compile(text.replace("args.", "")).execute for tool, text in CEL_RULES.items()}
    return lambda tool, args: programs[tool](args), bool


def cedar(scopes):
    import cedarpy

    permit = 'permit(principal in Role::"operator", action == Action::"{}", resource) when {{ {} }};'
    safe = '["dev", "staging"].contains(context.env)'
    rules = {
        "read_logs": "true",
        "restart_service": safe,
        "scale_deployment": f"context.replicas <= 10 && {safe}",
    }
    policies = cedarpy.PolicySet.from_str("\n".join(permit.format(*rule) for rule in rules.items()))
    user = {
        "uid": {"type": "User", "id": "ana"},
        "attrs": {},
        "parents": [{"type": "Role", "id": "operator"}],
    }
    entities = cedarpy.Entities.from_json_str(json.dumps([user]))

    def decide(tool, args):
        request = {"principal": 'User::"ana"', "action": f'Action::"{tool}"', "resource": 'Agent::"devops"'}
        return cedarpy.is_authorized(request | {"context": args}, policies, entities)

    return decide, lambda result: result.allowed


def agt(scopes):
    """A rule has one condition, so the policy is a list of them, in order of priority."""
    from agent_os.policies import PolicyEvaluator
    from agent_os.policies.schema import PolicyDocument

    rules = [
        ("role", "ne", "operator", "deny"),
        ("tool", "eq", "read_logs", "allow"),
        ("env", "not_in", SAFE, "deny"),
        ("tool", "eq", "restart_service", "allow"),
        ("replicas", "gt", 10, "deny"),
        ("tool", "eq", "scale_deployment", "allow"),
    ]
    written = [
        {
            "name": f"rule-{place}",
            "condition": {"field": field, "operator": operator, "value": value},
            "action": action,
            "priority": len(rules) - place,
        }
        for place, (field, operator, value, action) in enumerate(rules)
    ]
    evaluate = PolicyEvaluator(
        [PolicyDocument(name="devops", rules=written, defaults={"action": "deny"})]
    ).evaluate
    return lambda tool, args: evaluate(
        {"role": "operator", "tool": tool, **args}
    ), lambda result: result.allowed


def edictum_guard(**options):
    from edictum import Edictum, OperationLimits

    unsafe = {"args.env": {"not_in": SAFE}}
    rules = {"restart_service": unsafe, "scale_deployment": {"any": [{"args.replicas": {"gt": 10}}, unsafe]}}
    ruleset = {
        "apiVersion": "edictum/v1",
        "kind": "Ruleset",
        "metadata": {"name": "devops"},
        "defaults": {"mode": "enforce"},
        "observability": {"stdout": False},
        "rules": [
            {
                "id": tool.replace("_", "-"),
                "type": "pre",
                "tool": tool,
                "when": when,
                "then": {"action": "block", "message": "no"},
            }
            for tool, when in rules.items()
        ],
    }
    guard = Edictum.from_yaml(policy_file(json.dumps(ruleset)), **options)
    guard.limits = OperationLimits(max_attempts=10**9, max_tool_calls=10**9)
    return guard


def edictum(scopes):
    return edictum_guard().evaluate, lambda result: result.decision == "allow"
