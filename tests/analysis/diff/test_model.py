"""Every proof rests on this: whatever the engine concludes about a real call, the model admits."""

import json
import random

import pytest
import z3

from hexgate import PolicyError, parse_policy_set
from hexgate.analysis.diff.conditions import Translator
from hexgate.analysis.diff.inputs import Inputs, Vocabulary
from hexgate.analysis.diff.logic import all_of, any_of, implies, negation, real, string
from hexgate.analysis.diff.sides import Reader
from hexgate.analysis.diff.unknowns import KINDS, Known
from hexgate.policy.engine.locations import scope_test
from hexgate.policy.engine.values import MISSING, kind
from tests.analysis.diff.generated import attempt, blank, condition


def pinned(unknown, value):
    """The formula that says that `unknown` is `value`, with a list's items in any order."""
    actual = kind(value)
    facts = [unknown.has_kind(each) if each == actual else negation(unknown.has_kind(each)) for each in KINDS]
    if actual == "number":
        facts.append(unknown.number == real(value))
    if actual == "boolean":
        facts.append(unknown.boolean == value)
    if actual == "string":
        facts.append(unknown.text == string(value))
    if actual in ("string", "list", "mapping"):
        facts.append(unknown.size == len(value))
    if unknown.has_read("place"):
        facts += [one == string(other) for one, other in zip(unknown.place, Known(value).place, strict=True)]
    if unknown.has_read("host"):
        facts.append(pinned(unknown.host, Known(value).host.value))
    for index, item in enumerate(unknown.items if actual == "list" else ()):
        facts.append(implies(index < len(value), any_of(*(pinned(item, each) for each in value))))
    for name, field in unknown.fields.items():
        facts.append(pinned(field, value.get(name, MISSING) if actual == "mapping" else MISSING))
    return all_of(*facts)


def test_the_model_admits_the_truth_that_the_engine_gives_to_each_call():
    rng, seen = random.Random(0), []
    while len(seen) < 1500:
        written = blank()
        text = condition(rng, paths=["args.x", "args.x", "args.y", "args.x.k"])
        written["roles"]["dev"] = {"inherits": ["base"], "constraints": [text]}
        try:
            policy = parse_policy_set(json.dumps(written))
        except PolicyError:
            continue
        role = policy.tree.roles["dev"]
        (constraint,) = role.constraints
        inputs = Inputs(("dev",), Vocabulary(frozenset(), frozenset()))
        test = Reader().test(policy, constraint, role, "dev", "t")
        truth = Translator(inputs, test).truth(constraint.condition)
        inputs.close()
        solver = z3.SimpleSolver()
        solver.add(all_of(*inputs.world.axioms, *inputs.world.slow_axioms))
        for call in (attempt(rng)(policy) for _ in range(5)):
            actual = policy.test(role, constraint)(call, "dev", None)
            seen.append(actual)
            solver.push()
            solver.add(pinned(inputs.args, call.args))
            solver.add(truth.true == (actual is True), truth.false == (actual is False))
            assert solver.check() == z3.sat, (text, call.args, actual)
            solver.pop()

    assert min(map(seen.count, (True, False, None))) > 100


@pytest.mark.parametrize(
    ("allowed", "denied"), [(("docs/**",), ("*.pem",)), (("/srv/*", "docs/"), ()), ((), ("/srv",))]
)
def test_the_model_gives_a_file_scope_just_the_truth_that_the_engine_does(allowed, denied):
    scope = {"arg": "x", "allowed_paths": allowed, "denied_paths": denied}
    policy = parse_policy_set(json.dumps({"tools": {"t": {"mode": "allow", "file_scope": scope}}}))
    role = policy.tree.roles["default"]
    (constraint,) = role.rules["t"].tiers[0].constraints
    inputs = Inputs((), Vocabulary(frozenset(), frozenset()))
    truth = Translator(inputs, Reader().test(policy, constraint, role, None, "t")).truth(constraint.condition)
    inputs.close()
    paths = ["docs/a", "DOCS/a", "docs/k.pem", "/r/docs/a", "/srv/a", "C:/srv/a", "/b", "b", "../b", 1]
    for value in [*paths, *([each] for each in paths), ["docs/a", "b"], ["/srv/a", "/b"], []]:
        actual = scope_test(allowed, denied)(value)
        agrees = all_of(truth.true == (actual is True), truth.false == (actual is False))
        solver = z3.SimpleSolver()
        solver.add(all_of(*inputs.world.axioms, *inputs.world.slow_axioms), pinned(inputs.args, {"x": value}))
        assert solver.check(agrees) == z3.sat, value
        if not isinstance(value, list):
            assert solver.check(negation(agrees)) == z3.unsat, value
