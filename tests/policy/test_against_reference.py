"""Seeded random policies and calls, decided by the engine and by the reference."""

import random
from collections import Counter

import pytest
import yaml

from hexgate import HexgateContext
from hexgate.runtime import Call
from tests.policy import reference
from tests.policy.asking import allowing, load

NUMBERS = [0, 1, 1.0, 2, -1, 2.5, 2**53 + 1, float(2**53)]
STRINGS = ["", "a", "ab", "b", "1", "é", "a\n", "ops"]
TOOLS = ["read", "read_a", "read_ab", "drop_a", "x"]
NAMES = [*TOOLS[:4], "*", "read*", "read_*", "read_?", "*_a", "*a*", "drop_?", "r*_a", "?"]
ROLES = ["default", "ops", "a", "b"]
PATHS = ["args.n", "args.s", "args.l", "args.m.n", "args.m", "ctx.s", "ctx.l"]


class Maker(random.Random):
    def some(self, make, most):
        return [make() for _ in range(self.randint(0, most))]

    def value(self, depth=2, odd=()):
        if depth and self.random() < 0.15:
            return self.some(lambda: self.value(depth - 1, odd), 2)
        if depth and self.random() < 0.08:
            return {self.choice("ns"): self.value(depth - 1, odd)}
        return self.choice([*NUMBERS, *STRINGS, True, False, None, *odd])

    def typed(self):
        strings = self.some(lambda: self.choice(STRINGS), 3)
        return {"n": self.choice(NUMBERS), "s": self.choice(STRINGS), "l": strings, "m": {"n": 1}}

    def given(self):
        """Mostly what a policy expects, with some values missing or of any type."""
        odd = [float("nan"), float("inf"), -float("inf")]
        values = self.typed().items()
        return {
            k: v if self.random() < 0.75 else self.value(2, odd) for k, v in values if self.random() < 0.93
        }

    def consts(self):
        return self.typed() | {"v": self.value()}

    def operand(self, name, scope, literal):
        """An operand that most often has the type of the argument `name`."""
        options = [("literal", literal)] * 2 + [("path", f"args.{name}"), ("path", self.choice(PATHS))]
        options += [("path", f"consts.{name}")] * ("consts" in scope)
        options += [("path", self.choice([".", ".", ".n"]))] * 3 * ("." in scope)
        if name == "s":
            options.append(
                ("path", self.choice(["tool", "user.id", "role" if "consts" in scope else "tool"]))
            )
        if name == "n":
            options.append(("count", ("path", self.choice([*PATHS, "args", "user.roles"]))))
        if name in "ns" and self.random() < 0.2:
            return self.computed(name, scope)
        return self.choice(options)

    def computed(self, name, scope):
        numbers = [self.operand("n", scope, self.choice(NUMBERS)) for _ in range(2)]
        items, inner = ("path", self.choice(["args.l", "args.l", "ctx.l"])), (*scope, ".")
        if name == "s":
            return self.choice(
                [("index", items, numbers[0]), ("index", ("path", "args.m"), ("path", "args.s"))]
            )
        if self.random() < 0.15:
            return ("count", items, self.comparison(inner))
        if self.random() < 0.15:
            return ("sum", items, self.operand("n", inner, 1))
        return (self.choice(list(reference.OPERATIONS)), *numbers)

    def comparison(self, scope):
        name = self.choice("ns")
        left, right = (self.operand(name, scope, self.typed()[name]) for _ in range(2))
        anything = self.choice([right, self.operand("v", scope, self.value()), ("literal", None)])
        items = self.operand("l", scope, self.some(self.choice([self.value, lambda: self.typed()[name]]), 3))
        text, other = (self.operand("s", scope, self.choice(STRINGS)) for _ in range(2))
        return self.choice(
            [
                (self.choice(list(reference.ORDERINGS)), left, right),
                (self.choice(["==", "!="]), *self.sample([left, anything], 2)),
                (self.choice(["in", "not in"]), left, self.choice([items, items, ("path", "user.roles")])),
                (self.choice(["startswith", "endswith", "contains"]), text, other),
                self.choice([("has", ("path", self.choice(PATHS))), ("contains", ("lower", text), other)]),
                ("matches", text, ("literal", self.choice(["^a", "^[a-z]+$", "b|1", "^.$"]))),
            ]
        )

    def condition(self, depth=1, scope=("consts",)):
        op = self.choice(["not", "and", "or", "every", "any"])
        if not depth or self.random() < 0.4:
            return self.comparison(scope)
        if op in ("every", "any"):
            over = self.operand("l", scope, self.some(self.value, 2))
            return (op, over, self.condition(depth - 1, (*scope, ".")))
        return (op, *(self.condition(depth - 1, scope) for _ in range(1 if op == "not" else 2)))

    def rule(self):
        tiers = [
            {"mode": self.choice(["allow", *reference.MODES]), "constraints": self.some(self.condition, 1)}
            for _ in range(self.choice([1, 1, 2, 3]))
        ]
        if tiers[-1]["mode"] == "deny":
            tiers[-1]["constraints"] = []
        return tiers

    def role(self, earlier):
        parents = self.sample(earlier, self.randint(0, min(2, len(earlier))))
        role = {"inherits": parents, "is_mixin": bool(earlier) and self.random() < 0.2}
        role["tools"] = {name: self.rule() for name in self.sample(NAMES, self.randint(0, 4))}
        role["consts"] = dict(self.sample(list(self.consts().items()), 2)) if parents else self.consts()
        role["constraints"] = [self.condition()] * (self.random() < 0.15)
        return role | ({"default_policy": self.rule()} if self.random() < 0.3 else {})

    def forbid(self):
        when = {"when": self.condition(scope=())} if self.random() < 0.8 else {}
        return {"tools": self.sample(NAMES, self.randint(1, 2)), **when}

    def policy(self):
        names = self.sample(ROLES, self.randint(1, 4))
        roles = [(name, self.role(names[:at])) for at, name in enumerate(names)]
        return {
            "roles": dict(self.sample(roles, len(roles))),
            "constraints": [self.condition()] * (self.random() < 0.1),
            "forbid": self.some(self.forbid, 1),
        }


def as_file(data):
    if isinstance(data, dict):
        return {key: as_file(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(as_file, data))
    return reference.written(data) if isinstance(data, tuple) else data


def call(tool, args, roles, attributes):
    return Call(tool, args, HexgateContext(user_id="ana", user_roles=roles, attributes=attributes))


@pytest.mark.parametrize("seed", range(3))
def test_compiled_expressions_have_the_truth_of_the_reference(seed):
    make, seen = Maker(seed), Counter()
    for _ in range(400):
        condition, consts = make.condition(depth=3), make.consts()
        text = reference.written(condition)
        holds, fails = (load(allowing(each, consts=consts)) for each in (text, f"not ({text})"))
        for _ in range(12):
            given = ("t", make.given(), make.sample(ROLES, make.randint(0, 1)), make.given())
            names = reference.names_for(*given) | {"consts": consts, "role": next(iter(given[2]), None)}
            expected = reference.truth(condition, names)
            found = (holds.evaluate(call(*given)).allowed, fails.evaluate(call(*given)).allowed)
            assert found == (expected == reference.TRUE, expected == reference.FALSE), (text, consts, given)
            seen[expected] += 1
    assert min(seen[each] for each in (reference.TRUE, reference.FALSE, reference.UNKNOWN)) > 600


@pytest.mark.parametrize("seed", range(3))
def test_compiled_policies_decide_as_the_reference_does(seed):
    make, seen = Maker(seed), Counter()
    for _ in range(150):
        data = make.policy()
        text = yaml.safe_dump(as_file(data), sort_keys=False)
        policy = load(text)
        for _ in range(40):
            roles = make.sample([*ROLES, "junk"], make.randint(0, 3))
            given = (make.choice(TOOLS), make.given(), roles, make.given())
            decision = policy.evaluate(call(*given))
            found = (decision.outcome.value, None if decision.outcome == "deny" else decision.role)
            assert found == reference.decide(data, *given), (text, given)
            assert policy.plan(tuple(roles), given[0]).possible or decision.outcome == "deny"
            seen[found[0]] += 1
    assert min(seen[mode] for mode in reference.MODES) > 200
