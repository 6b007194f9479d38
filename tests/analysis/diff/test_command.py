import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.analysis.diff.pairs import allowing
from tests.conftest import ROOT


@pytest.fixture
def diff(cli):
    def run(old, new, *options):
        Path("old.yaml").write_text(old, encoding="utf-8")
        Path("new.yaml").write_text(new, encoding="utf-8")
        return cli("diff", "old.yaml", "new.yaml", *options)

    return run


def test_a_widening_exits_1_with_an_example_in_json(diff):
    done = diff(allowing("args.n <= ctx.most and args.n < 5"), allowing("args.n <= ctx.most"), "--json")

    found = json.loads(done.stdout)
    assert (done.returncode, list(found)) == (1, ["widened", "narrowed", "undecided"])
    (example,) = found["widened"]
    assert [example[key] for key in ("roles", "tool", "old", "new")] == [["op"], "act", "deny", "allow"]
    assert 5 <= example["args"]["n"] <= example["attributes"]["most"]


@pytest.mark.parametrize(
    ("after", "status", "last_line"),
    [
        ("5 > args.n", 0, "No change: the two policies treat every call alike."),
        ("args.n < 4", 0, "0 widened, 1 narrowed, 0 undecided"),
        (r'args.n < 5 or matches(args.q, "\\p{Han}")', 1, "0 widened, 0 narrowed, 1 undecided"),
    ],
)
def test_only_a_proof_of_no_widening_exits_0(diff, after, status, last_line):
    done = diff(allowing("args.n < 5"), allowing(after))

    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, last_line)


def test_a_policy_that_does_not_load_exits_2(diff):
    done = diff("tools: {}", "tols: {}")

    assert done.returncode == 2
    assert "new.yaml:1" in done.stderr


def test_a_policy_cannot_steer_the_terminal(diff):
    done = diff("tools: {}", 'roles: {"r\\e[2J": {tools: {"t\\e[2J": {mode: allow}}}}')

    assert done.stdout.count("\\x1b[2J") >= 2
    assert "\x1b" not in done.stdout


def test_without_z3_it_says_what_to_install_and_exits_2():
    Path("p.yaml").write_text("tools: {}")
    program = "import sys; sys.modules['z3'] = None; from hexgate.cli import main; main()"

    done = subprocess.run(
        [sys.executable, "-c", program, "diff", "p.yaml", "p.yaml"], capture_output=True, text=True
    )

    assert done.returncode == 2
    assert "`analysis`" in done.stderr


def test_the_example_in_the_docs_prints_what_they_show(diff):
    page = (ROOT / "docs" / "diff.md").read_text(encoding="utf-8")
    old, new = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[:2]

    assert diff(old, new).stdout == re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
