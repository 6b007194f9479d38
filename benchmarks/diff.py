"""`hexgate diff` on 50 roles by 200 tools with one edit, from process start to exit.

Run it as `python benchmarks/diff.py`. It exits 1 if a case is wrong, undecided or over the target.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROLES, TOOLS, RUNS, TARGET_SECONDS = 50, 200, 3, 5.0


def rule(tool: int, bound: int) -> str:
    second = (
        'args.env in ["dev", "staging"]',
        'startswith(args.name, "team-")',
        'every(args.to, endswith(., "@example.com"))',
        'within(args.path, "/srv/data")',
    )[tool % 4]
    return f"      tool_{tool}: {{mode: allow, constraints: ['args.n <= {bound}', '{second}']}}"


def policy(*, own_rules: bool, ceiling: int = 100, edited: str | None = None) -> str:
    """With `own_rules`, each of the 10,000 rules is written out, and no two are alike."""

    def tools(owner: str, first_bound: int) -> list[str]:
        bounds = (first_bound + tool + (owner == edited and tool == 7) for tool in range(TOOLS))
        return ["    tools:", *(rule(tool, bound) for tool, bound in enumerate(bounds))]

    lines = ["roles:", "  base:", "    is_mixin: true", f"    constraints: ['args.cost <= {ceiling}']"]
    lines += [] if own_rules else tools("base", 10)
    for role in range(ROLES):
        lines += [f"  role_{role}:", "    inherits: [base]"]
        lines += tools(f"role_{role}", 10 + role * TOOLS) if own_rules else []
    return "\n".join(lines) + "\n"


# Each has whether roles have their own rules, the edit, and how many widenings it makes.
CASES = {
    "one of 10,000 rules": (True, {"edited": "role_31"}, 1),
    "a rule that all roles inherit": (False, {"edited": "base"}, 1),
    "a constraint on every call, inherited rules": (False, {"ceiling": 200}, TOOLS),
    "a constraint on every call, 10,000 rules": (True, {"ceiling": 200}, TOOLS),
}


def measure(old: Path, new: Path) -> tuple[float, dict[str, list[object]]]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "hexgate", "diff", old, new, "--json"], capture_output=True)
    return time.perf_counter() - start, json.loads(done.stdout)


def main() -> int:
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        old, new = Path(folder, "old.yaml"), Path(folder, "new.yaml")
        for name, (own_rules, edit, expected) in CASES.items():
            old.write_text(policy(own_rules=own_rules))
            new.write_text(policy(own_rules=own_rules, **edit))
            seconds, found = min((measure(old, new) for _ in range(RUNS)), key=lambda each: each[0])
            counts = [len(found[key]) for key in ("widened", "narrowed", "undecided")]
            failed |= seconds >= TARGET_SECONDS or counts != [expected, 0, 0]
            print(f"{name:46}{seconds:6.2f} s  widened, narrowed, undecided: {counts}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
