"""Times one decision, loading a large policy, and the import: `python benchmarks/decisions.py`.

Figures are CPU time, best of several. Exits with 1 if a target is missed.
"""

import random
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from hexgate import HexgateContext, PolicyEnforcer, parse_policy_set

CALLS = 20_000
SIZES = (10, 10_000)
# The name of rule N, and a tool that it covers.
NAMES = {"exact names": ("tool_{}", "tool_{}"), "globs": ("tool_{}_*", "tool_{}_list")}
IMPORT = "import time; t = time.process_time(); import hexgate; print(time.process_time() - t)"

Calls = list[tuple[str, dict[str, Any]]]


def policy_text(rules: int, name: str) -> str:
    """No two constraints are alike, so no cache helps the load."""
    return "roles:\n  operator:\n    tools:\n" + "".join(
        f"      {name.format(number)}:\n        mode: allow\n        constraints:\n"
        f"          - args.replicas <= 10{number:05}\n"
        f'          - args.env in ["dev", "staging", "zone-{number}"]\n'
        for number in range(rules)
    )


def varied_calls(tool: str, rules: int, tools: int) -> Calls:
    """Calls to `tools` of the rules. About three in five are allowed."""
    pick = random.Random(0)
    names = [tool.format(number) for number in pick.sample(range(rules), tools)]
    envs = ("dev", "dev", "staging", "prod")
    return [
        (pick.choice(names), {"replicas": pick.randrange(1_250_000), "env": pick.choice(envs)})
        for _ in range(CALLS)
    ]


def seconds(work: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def decision_micros(enforcer: PolicyEnforcer, calls: Calls, rounds: int = 15) -> float:
    def work(decide: Callable[..., object] = enforcer.decide) -> None:
        for tool, args in calls:
            decide(tool, args)

    with HexgateContext(user_id="ana", user_roles=["operator"]).sync_scope():
        micros = seconds(work, rounds) / len(calls) * 1e6
        assert {enforcer.decide(*call).allowed for call in calls} == {True, False}
    return micros


def import_seconds() -> float:
    return min(float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5))


def report(what: str, figure: float, unit: str, limit: float | None = None) -> bool:
    met = limit is None or figure <= limit
    target = "" if limit is None else f"  at most {limit:g}: {'met' if met else 'MISSED'}"
    print(f"{what:<56}{figure:8.2f} {unit:<2}{target}".rstrip())
    return met


def main() -> int:
    met, decisions = [], []
    for label, (name, tool) in NAMES.items():
        for rules in SIZES:
            text = policy_text(rules, name)
            enforcer = PolicyEnforcer(parse_policy_set(text))
            decisions.append(decision_micros(enforcer, varied_calls(tool, rules, 10)))
            report(f"decide, {rules:,} {label}, 10 tools in use", decisions[-1], "µs")
        met.append(report("  10,000 rules against 10", decisions[-1] / decisions[-2], "x", 1.25))
        everything = varied_calls(tool, rules, rules)
        first = list(dict(everything).items())
        report("  a tool's first call", decision_micros(enforcer, first, rounds=1), "µs")
        report("  with calls spread over all 10,000", decision_micros(enforcer, everything), "µs")
        del enforcer
        met.append(report(f"load {rules:,} {label}", seconds(partial(parse_policy_set, text), 3), "s", 2))
    met.append(report("import hexgate", import_seconds() * 1000, "ms", 150))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
