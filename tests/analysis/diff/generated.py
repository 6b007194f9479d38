"""Seeded policies, edits and calls over one small vocabulary, so that rules and values often meet."""

import copy
import json

from hexgate import HexgateContext, PolicyError, parse_policy_set
from hexgate.policy.engine.facts import FACTS
from hexgate.policy.engine.routing import route
from hexgate.runtime.call import Call, Kind, Subject

ROLES = ["default", "dev", "ops"]
RULE_NAMES = ["get_a", "get_b", "put_a", "get_*", "*_a", "?et_b", "*", "transfer_to_agent", "billing"]
TOOLS = ["get_a", "get_b", "put_a", "get_c", "set_b", "x_a", "zzz", "billing", "transfer_to_agent"]
NUMBERS = [-1, 0, 1, 2, 2.5, 3, 10]
TEXTS = ["", "a", "ab", "b a", "dev", "ops", "/srv", "/srv/a", "/srv/../etc", "docs/a.md", "https://a.com/x"]
LISTS = [[], ["a"], ["a", "ab"], [1, 2], [1, "a"], [None], ["dev", "ops"], [{"k": 1}], [["a"], []]]
VALUES = [*NUMBERS, *TEXTS, *LISTS, True, False, None, {}, {"k": 1}, {"k": "a"}]
ODD_VALUES = [float("nan"), [float("inf")], "A", "a\n", "//srv/./a", "docs\\a.md", "HTTP://A.com", 2.25]
PATTERNS = ["^a", "b$", "^[a-z]+$", "(?i)^a", "a|v", r"\ba\b", "^.{2,3}$", r"\pL", "^(/srv|docs)(/|$)"]
PATHS = ["args.x"] * 5 + ["args.y", "args.x.k", "ctx.z", "role", "tool", "agent", "user.id"]
NUMERIC = ["count(args.x)", "count(args)", "run.tool_calls", "user_usage.denials_1h", "count(user.roles)"]


def condition(rng, depth=0, paths=PATHS):
    def of(choices):
        return json.dumps(rng.choice(choices))

    path, other, order = rng.choice(paths), rng.choice(paths), rng.choice(["<", "<=", ">", ">=", "==", "!="])
    affix, member = rng.choice(["startswith", "endswith", "contains"]), rng.choice(["in", "not in"])
    if depth < 2 and rng.random() < 0.35:
        over = rng.choice(["args.x", "args.y", "consts.some", "user.roles", *({"."} & {*paths})])
        one, two = condition(rng, depth + 1, paths), condition(rng, depth + 1, paths)
        body = condition(rng, depth + 1, [".", ".", ".", ".k", "args.y"])
        joins = [f"not ({one})", f"({one}) and ({two})", f"({one}) or ({two})"]
        return rng.choice([*joins, f"any({over}, {body})", f"every({over}, {body})"])
    return rng.choice(
        [
            f"{path} {order} {of(NUMBERS)}",
            f"{of(NUMBERS + TEXTS)} {order} {path}",
            f"{path} {order} {rng.choice([other, 'consts.bound'])}",
            f"{path} {rng.choice(['==', '!='])} {of(VALUES)}",
            f"{path} {member} {rng.choice([of(LISTS), 'consts.some', 'args.y'])}",
            f"{of(ROLES)} {member} {rng.choice(['user.roles', 'args.x'])}",
            f"{rng.choice(NUMERIC)} {order} {of(NUMBERS)}",
            f"{affix}({path}, {rng.choice([of(TEXTS), of(TEXTS), other])})",
            f"matches({path}, {of(PATTERNS)})",
            f"within({path}, {of(['/srv', '/srv/a', 'docs', '/'])})",
            f"host({path}) {rng.choice(['==', '!='])} {of(['a.com', 'b.com'])}",
        ]
    )


def tier(rng, *, scoped):
    mode = rng.choice(["allow", "allow", "approval_required", "deny"])
    made = {"mode": mode, "constraints": [condition(rng) for _ in range(rng.choice([0, 1, 1, 2]))]}
    if mode != "deny" and rng.random() < 0.15:
        made["limits"] = [rng.choice([{"calls": 2}, {"sum": "args.x", "max": 2}]) | {"per": "user"}]
    if mode == "approval_required" and rng.random() < 0.3:
        made["approvers"] = rng.sample(ROLES, 2)
    if mode != "deny" and scoped and rng.random() < 0.1:
        paths = rng.sample(["docs/**", "/srv/*", "*.md", "a"], 2)
        made["file_scope"] = {"arg": "x", rng.choice(["allowed_paths", "denied_paths"]): paths}
    return made


def rule(rng, *, scoped=False):
    tiers = [tier(rng, scoped=scoped) for _ in range(rng.choice([1, 1, 2, 3]))]
    return [*tiers[:-1], {"mode": "deny"}] if tiers[-1]["mode"] == "deny" else tiers


def edit(rng, policy):
    """Changes one thing, in place."""
    name = rng.choice(ROLES)
    role = policy["roles"].setdefault(name, {"inherits": ["base"]})
    tools = role.setdefault("tools", {})
    tiers = [each for tiers in tools.values() for each in tiers if each.get("constraints")]
    roll = rng.randrange(15)
    if roll < 3 and tiers:
        rng.choice(tiers)["constraints"][0] = condition(rng)
    elif roll == 3 and tools:
        del tools[rng.choice(list(tools))]
    elif roll == 4:
        role["default_policy"] = rule(rng)
    elif roll == 5:
        rng.choice(list(policy["roles"].values()))["constraints"] = [condition(rng)]
    elif roll == 6:
        role["consts"] = {"bound": rng.choice(NUMBERS + TEXTS), "some": rng.choice(LISTS)}
    elif roll == 7:
        policy["forbid"] = [{"tools": rng.sample(RULE_NAMES, 2), "when": condition(rng)}]
    elif roll == 8:
        del policy["roles"][name]
    elif roll == 9 and not role.pop("agents", None):
        role["agents"] = {rng.choice(["billing", "*"]): rule(rng)}
    elif roll == 10:
        policy["roles"]["base"]["usage"] = {"on_unavailable": rng.choice(["allow", "deny"])}
    else:
        tools[rng.choice(RULE_NAMES)] = rule(rng, scoped=True)


def edited(rng, policy):
    while True:
        changed = copy.deepcopy(policy)
        edit(rng, changed)
        try:
            return changed, parse_policy_set(json.dumps(changed))
        except PolicyError:
            continue


def blank():
    return {"roles": {"base": {"is_mixin": True, "consts": {"bound": 2, "some": ["a", "dev"]}}}}


def policy_pair(rng):
    policy = blank()
    for _ in range(rng.randrange(2, 9)):
        policy, old = edited(rng, policy)
    return old, edited(rng, policy)[1]


def condition_pair(rng):
    """One rule before and after, where the two conditions often agree on most calls or all."""
    while True:
        one, two = (condition(rng, 1) for _ in range(2))
        forms = [one, f"({one}) or ({two})", f"({one}) and ({two})", f"not ({two})"]
        forms += [f"({one}) and (({two}) or not ({two}))", f"not (not ({one}) or not ({two}))"]
        policies = [blank(), blank()]
        for policy, form in zip(policies, rng.sample(forms, 2), strict=True):
            policy["roles"]["default"] = {
                "inherits": ["base"],
                "tools": {"*": {"mode": "allow", "constraints": [form]}},
            }
        try:
            return tuple(parse_policy_set(json.dumps(each)) for each in policies)
        except PolicyError:
            continue


def attempt(rng):
    """A function from a policy to one call, routed as a run would route it under that policy."""

    def some(names):
        return {name: rng.choice(VALUES + ODD_VALUES) for name in names if rng.random() < 0.85}

    caller = HexgateContext(
        user_id=rng.choice(["", "a", "dev"]),
        user_roles=rng.sample([*ROLES, "a", "base"], rng.choice([0, 1, 1, 1, 2, 2, 3])),
        attributes=some("z"),
    )
    facts = {"run": FACTS["run"] | {"tool_calls": rng.choice([0, 2, 11])}}
    if rng.random() < 0.5:
        facts["user_usage"] = FACTS["user_usage"] | {"denials_1h": rng.choice([0, 3])}
    call = Call(rng.choice(TOOLS), some("xy"), caller, rng.choice([None, "a", "ops"]), None, facts)
    way = rng.choice(["plain"] * 3 + ["handoff", "tool"])

    def under(policy):
        if way == "plain":
            return call
        tool = call.tool if way == "tool" else "transfer_to_agent"
        return call._replace(**route(policy, Subject(Kind.AGENT, tool, call.tool, way))._asdict())

    return under
