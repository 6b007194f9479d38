"""What the commands say to the slips that a new user makes."""

import asyncio
from datetime import timedelta
from io import StringIO
from pathlib import Path

import pytest
from click.testing import CliRunner

from hexgate import Control
from hexgate.cli import main
from hexgate.runtime import HexgateError
from hexgate.testing import call
from tests.support.agents import runner_for, scripted, turn


def refund(amount: int):
    return "refunded"


def hexgate(words):
    return CliRunner().invoke(main, words.split(), catch_exceptions=False)


@pytest.fixture(autouse=True)
def project(isolated):
    Path("policies").mkdir()
    for name in ("shop", "bank"):
        Path(f"policies/{name}.yaml").write_text("tools: {refund: {mode: allow}}")
    Path("policies/shop.test.yaml").write_text("cases: [{tool: refund, expect: allow}]")
    asyncio.run(turn(runner_for(scripted("shop", call("refund", amount=1), tools=[refund]), None)))
    for name, file in (("key", "audit.pub"), ("head", "head.json")):
        Path(file).write_text(hexgate(f"audit {name}").stdout, encoding="utf-8-sig", newline="\r\n")


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("chekc", 2, "the closest name is `check`"),
        ("check policies/bank.yaml policies/shop.test.yaml policies/shop.yaml", 0, "shop.yaml: no findings"),
        ("explain policies/shop.yml refund", 2, "policies/shop.yml: error[unreadable]"),
        ("explain policies/shop.yaml refnd", 0, "the closest name is `refund`"),
        ("learn --agent shop:root_agent", 2, "no call is by a root agent named `shop:root_agent`"),
        ("replay policies/shop.yaml --since 2999-01-01", 2, "the log has no calls in that period"),
        ("learn --from head.json", 2, "head.json has no calls"),
        ("audit list --user nobody", 0, "No record matches."),
        ("audit list --kind decisions", 0, "recent records are of the kinds"),
        ("audit verify --public-key audit.pub --head head.json", 0, "OK"),
        ("audit verify head.json --public-key audit.pub", 1, "a kept head, not an export"),
        ("audit verify --public-key audit.pubb", 2, "'audit.pubb' is not a file"),
        ("audit verify .hexgate/hexgate.db --public-key audit.pub", 2, "a store, not an export"),
        ("explain policies/shop.yaml refund card.brand=visa", 0, "Write a nested value as JSON: card="),
        ("report --public-key audit.pub", 0, "Chain: intact"),
    ],
)
def test_a_slip_is_understood_or_named(words, status, said):
    done = hexgate(words)

    assert done.exit_code == status and said in done.output


@pytest.mark.parametrize(
    ("slip", "said"),
    [
        (lambda control: control.audit.records(since="1h"), "must be a datetime, not str"),
        (lambda control: control.prune(timedelta(days=90)), "must be a datetime, not timedelta"),
        (lambda control: control.audit.export("audit.jsonl"), "open for bytes"),
        (lambda control: control.audit.export(StringIO()), "open for bytes"),
        (lambda control: control.approve(object(), user="dana"), "named by its `id`"),
    ],
)
def test_a_slip_in_python_is_named(slip, said):
    with pytest.raises(HexgateError, match=said):
        slip(Control())


def test_the_secret_key_given_as_the_public_one_is_refused_and_not_printed():
    done = hexgate("audit verify --public-key .hexgate/signing-key.pem")

    assert done.exit_code == 2 and "does not hold a public key" in done.output
    assert Path(".hexgate/signing-key.pem").read_text().split("\n")[1][:20] not in done.output


def test_init_does_not_write_over_the_place_of_a_policy_saved_as_yml():
    Path("policies/shop.yaml").rename("policies/shop.yml")
    Path("slipped.py").write_text("from google.adk import Agent\nroot_agent = Agent(name='shop')")

    done = hexgate("init slipped.py")

    assert done.exit_code == 2 and "policies/shop.yml already exists" in done.output
