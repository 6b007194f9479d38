"""The walk-through does what it shows, and every policy that the project publishes is sound."""

import re
import shlex
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from hexgate import parse_policy_set
from hexgate.analysis.check import check
from hexgate.cli import main
from hexgate.policy.load import file_format

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?ms)^(?:<!-- (?:skip|file: (\S+)) -->\n+)?```(\w*)\n(.*?)^```$")
POLICY_KEYS = {*file_format.FLAT_FILE.fields, *file_format.ROLES_FILE.fields} - {"version"}
POLICIES = [
    file for file in sorted((ROOT / "policies").glob("*.yaml")) if not file.name.endswith(".test.yaml")
]
PUBLISHED = [
    pytest.param(text, id=f"{page.name}-{number}")
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, (_, language, text) in enumerate(BLOCK.findall(page.read_text("utf-8")))
    if language == "yaml" and POLICY_KEYS & set(yaml.safe_load(text))
]


def test_the_walk_through_prints_what_it_shows(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    monkeypatch.setitem(sys.modules, "shop", None)
    del sys.modules["shop"]
    namespace = {}
    for file, language, text in BLOCK.findall((ROOT / "docs/authoring.md").read_text("utf-8")):
        if file:
            Path(file).write_text(text)
        elif language == "python":
            exec(text, namespace)
        elif language == "yaml":
            assert Path("policies/shop.yaml").read_text().endswith(text)
        for line, shown in re.findall(r"(?ms)^\$ hexgate (.*?)\n(.*?)(?=^\$|\Z)", text):
            printed = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False).stdout
            assert re.fullmatch(re.escape(shown).replace(r"\.\.\.", "(?s:.*)"), printed), printed
    namespace["test_large_refunds_are_denied_and_every_rule_has_a_case"]()


@pytest.mark.parametrize("text", PUBLISHED)
def test_each_policy_in_the_docs_passes_check(text):
    assert list(map(str, check(parse_policy_set(text)))) == []


@pytest.mark.parametrize("policy", POLICIES, ids=lambda path: path.name)
@pytest.mark.parametrize("command", [["check"], ["test", "--require-coverage"]], ids=["check", "test"])
def test_each_shipped_policy_passes(policy, command):
    done = CliRunner().invoke(main, [*command, str(policy)])
    assert done.exit_code == 0, done.output
