"""The policy language, interpreted as plainly as it can be. It shares no code with the engine.

A policy is the data of its file, with each expression as a tuple: `(operator, *operands)`.
A truth is a number, so that `and` is `min` and `or` is `max`.
"""

import json
import math
import operator
import re
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cache, partial, reduce
from itertools import product

FALSE, UNKNOWN, TRUE = 0, 0.5, 1
MISSING = object()
MODES = ["allow", "approval_required", "deny"]
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
OPERATIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "min": min,
    "max": max,
}
TEXT_TESTS = {
    "startswith": str.startswith,
    "endswith": str.endswith,
    "contains": operator.contains,
    "matches": lambda text, pattern: re.search(pattern.replace("$", r"\Z"), text) is not None,
}


def written(node):
    """An expression as its author would write it."""
    match node:
        case ("path", text):
            return text
        case ("literal", value):
            return json.dumps(value)
        case ("+" | "-" | "*" | "/" as op, left, right):
            return f"({written(left)} {op} {written(right)})"
        case ("index", of, key):
            return f"{written(of)}[{written(key)}]"
        case ("not", inner):
            return f"not ({written(inner)})"
        case ("and" | "or" as op, left, right):
            return f"({written(left)} {op} {written(right)})"
        case (op, left, right) if op in (*ORDERINGS, "==", "!=", "in", "not in"):
            return f"{written(left)} {op} {written(right)}"
    return f"{node[0]}({', '.join(map(written, node[1:]))})"


def type_of(value):
    if value is MISSING or (type(value) is float and not math.isfinite(value)):
        return None
    return float if type(value) in (int, Fraction) else type(value)


def calculated(op, left, right):
    if type_of(left) is not float or type_of(right) is not float or (op == "/" and right == 0):
        return MISSING
    return OPERATIONS[op](Fraction(str(left)), Fraction(str(right)))


def value_of(node, names):
    if node[0] == "literal":
        return node[1]
    if node[0] in OPERATIONS:
        return calculated(node[0], value_of(node[1], names), value_of(node[2], names))
    if node[0] == "index":
        of, key = value_of(node[1], names), value_of(node[2], names)
        if type(of) is list and type_of(key) is float:
            return next((of[at] for at in range(-len(of), len(of)) if at == key), MISSING)
        return of.get(key, MISSING) if type(of) is dict and type(key) is str else MISSING
    if node[0] == "lower":
        return text.lower() if type(text := value_of(node[1], names)) is str else MISSING
    if node[0] in ("count", "sum") and len(node) == 3:
        if type(items := value_of(node[1], names)) is not list:
            return MISSING
        parts = [(truth if node[0] == "count" else value_of)(node[2], names | {"": item}) for item in items]
        if node[0] == "count":
            return MISSING if UNKNOWN in parts else parts.count(TRUE)
        return reduce(partial(calculated, "+"), parts, 0)
    if node[0] == "count":
        value = value_of(node[1], names)
        return len(value) if type(value) in (list, dict, str) else MISSING
    value = names
    for name in [""] if node[1] == "." else node[1].split("."):
        value = value.get(name, MISSING) if type(value) is dict else MISSING
    return value


def by_author(node):
    return node[0] == "literal" or (node[0] == "path" and node[1].startswith("consts."))


def equal(left, right):
    if type_of(left) is None or type_of(left) != type_of(right):
        return UNKNOWN
    if type(left) is list:
        return min(map(equal, left, right), default=TRUE) if len(left) == len(right) else FALSE
    if type(left) is dict:
        return equal([left[k] for k in left], [right[k] for k in left]) if set(left) == set(right) else FALSE
    return left == right


def member(value, items, authored):
    if type_of(value) is None or type(items) is not list:
        return UNKNOWN
    if authored:
        alike = [item for item in items if type_of(item) == type_of(value)]
        if not alike and any(item is not None for item in items):
            return UNKNOWN
        items = alike
    return max((equal(value, item) for item in items), default=FALSE)


def truth(node, names):
    op, *parts = node
    if op == "not":
        return 1 - truth(parts[0], names)
    if op in ("and", "or"):
        return (min if op == "and" else max)(truth(part, names) for part in parts)
    if op in ("!=", "not in"):
        return 1 - truth(("==" if op == "!=" else "in", *parts), names)
    left = value_of(parts[0], names)
    if op == "has":
        return left is not MISSING
    if op in ("every", "any"):
        if type(left) is not list:
            return UNKNOWN
        truths = [truth(parts[1], names | {"": item}) for item in left]
        return min(truths, default=TRUE) if op == "every" else max(truths, default=FALSE)
    right = value_of(parts[1], names)
    if op == "in":
        return member(left, right, by_author(parts[1]))
    if op == "==":
        for side, value, other in ((parts[0], left, right), (parts[1], right, left)):
            if by_author(side) and value is None and type_of(other):
                return other is None
        return equal(left, right)
    comparable = type_of(left) == type_of(right) and type_of(left) in (
        (str, float) if op in ORDERINGS else (str,)
    )
    return (ORDERINGS | TEXT_TESTS)[op](left, right) if comparable else UNKNOWN


def resolved(roles, name):
    role = {"tools": {}, "consts": {}, "constraints": [], "default_policy": None}
    for layer in [*(resolved(roles, parent) for parent in roles[name].get("inherits", [])), roles[name]]:
        role["tools"] |= layer.get("tools", {})
        role["consts"] |= layer.get("consts", {})
        role["constraints"] += layer.get("constraints", [])
        role["default_policy"] = layer.get("default_policy", role["default_policy"])
    return role


@cache
def contains(outer, inner):
    """Tries each way to fill the wildcards of `inner` with a character that no glob has."""
    fillings = [["#" * size for size in range(len(outer) + 2)] if each == "*" else [each] for each in inner]
    return all(fnmatchcase("".join(name).replace("?", "#"), outer) for name in product(*fillings))


def rules_for(role, tool):
    if tool in role["tools"]:
        return [role["tools"][tool]]
    globs = [glob for glob in role["tools"] if fnmatchcase(tool, glob)]
    wider = {one for one, other in product(globs, globs) if contains(one, other) and not contains(other, one)}
    return [role["tools"][glob] for glob in globs if glob not in wider] or [role["default_policy"] or []]


def all_of(expressions, names):
    return min((truth(each, names) for each in expressions), default=TRUE)


def mode_for(role, tool, names):
    if all_of(role["constraints"], names) != TRUE:
        return "deny"
    return max((mode_under(rule, names) for rule in rules_for(role, tool)), key=MODES.index)


def mode_under(rule, names):
    doubted = 0
    for tier in rule:
        holds, strictness = all_of(tier["constraints"], names), MODES.index(tier["mode"])
        if holds == TRUE:
            return tier["mode"] if strictness >= doubted else "deny"
        if holds == UNKNOWN:
            doubted = max(doubted, strictness)
    return "deny"


def names_for(tool, args, held, attributes):
    return {"args": args, "ctx": attributes, "tool": tool, "user": {"id": "ana", "roles": list(held)}}


def decide(policy, tool, args, held, attributes):
    """The outcome, and the role that is credited unless it is a denial."""
    names = names_for(tool, args, held, attributes)
    for forbid in policy["forbid"]:
        named = any(fnmatchcase(tool, glob) for glob in forbid["tools"])
        if named and ("when" not in forbid or truth(forbid["when"], names) != FALSE):
            return "deny", None
    selectable = [name for name, role in policy["roles"].items() if not role.get("is_mixin")]
    answers = [("deny", None)]
    for name in held[:32] or [None]:
        if (used := name if name in selectable else "default") in selectable:
            role = resolved(policy["roles"], used)
            role["constraints"] += policy["constraints"]
            answers.append((mode_for(role, tool, names | {"role": name, "consts": role["consts"]}), name))
    return min(answers, key=lambda answer: MODES.index(answer[0]))
