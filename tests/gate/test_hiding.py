import copy
import json
from collections import namedtuple
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, computed_field

from hexgate.testing import call
from tests.approvals.shop import ask
from tests.support.agents import caller, records, runner_for, scripted

POLICY = """
roles:
  default: &support
    tools: {read: {mode: allow, hide: [result.ssn, result.cards.number]}}
  support: *support
  auditor:
    tools: {read: {mode: allow}}
"""
WHOLE = {"name": "Zoë", "ssn": "SECRET", "cards": [{"number": "SECRET", "brand": "visa"}]}
SHOWN = {"name": "Zoë", "cards": [{"brand": "visa"}]}


@dataclass
class Person:
    name: str
    ssn: str


class Model(BaseModel):
    name: str

    @computed_field
    def ssn(self) -> str:
        return "SECRET"


def reading(result, **options):
    def read():
        return result

    return runner_for(scripted("clerk", tools=[read]), POLICY, **options)


def mcp(value):
    text = json.dumps(value, ensure_ascii=False)
    return {
        "content": [{"type": "text", "text": text}],
        "structuredContent": {"result": value},
        "isError": False,
    }


@pytest.mark.parametrize(
    "form",
    [
        lambda value: value,
        lambda value: [value, [value]],
        lambda value: json.dumps(value, ensure_ascii=False),
        mcp,
    ],
    ids=["mapping", "lists", "JSON text", "MCP"],
)
async def test_the_model_gets_all_but_the_hidden_fields(form):
    result = form(copy.deepcopy(WHOLE))
    runner = reading(result)

    assert await ask(runner, call("read")) == [form(SHOWN)]
    assert result == form(WHOLE)
    assert "SECRET" not in str(runner.agent.model.requests[-1].contents)
    assert records(runner)[0]["hide"] == ["result.ssn", "result.cards.number"]


@pytest.mark.parametrize(
    "result",
    [
        Person("Zoë", "SECRET"),
        Model(name="Zoë"),
        namedtuple("Row", "name ssn")("Zoë", "SECRET"),
        {"name": "Zoë", "cards": '[{"number": "SECRET"}]'},
        '{"name": "Zoë", "\\u0073sn": "SECRET"}',
    ],
    ids=["dataclass", "computed field", "named tuple", "JSON inside a field", "escaped key"],
)
async def test_a_field_is_found_in_any_form(result):
    (shown,) = await ask(reading(result), call("read"))
    assert "Zoë" in str(shown) and "SECRET" not in str(shown)


@pytest.mark.parametrize("result", ["ssn: SECRET", str(WHOLE), json.dumps(WHOLE)[:-5], {"cards": [object()]}])
async def test_a_result_that_may_hold_the_field_and_cannot_be_read_is_withheld(result):
    (shown,) = await ask(reading(result), call("read"))
    assert "its result is withheld" in shown and "SECRET" not in shown


@pytest.mark.parametrize("result", ["No such customer.", '{ "name":"Zoë" }', {"owner": {"name": "Zoë"}}])
async def test_a_result_without_the_fields_is_unchanged(result):
    assert await ask(reading(result), call("read")) == [result]


@pytest.mark.parametrize("roles", [("support", "auditor"), ("auditor", "support")])
async def test_a_caller_sees_what_any_of_their_roles_may(roles):
    assert await ask(reading(WHOLE), call("read"), context=caller(*roles)) == [WHOLE]


async def test_an_approved_call_hides_them_too():
    def read():
        return WHOLE

    policy = POLICY.replace("allow, hide", "approval_required, hide")
    runner = runner_for(scripted("clerk", tools=[read]), policy, approval_handler=lambda decision: True)
    assert await ask(runner, call("read")) == [SHOWN]


async def test_an_error_that_quotes_the_record_does_not_show_the_field():
    def read():
        raise ValueError(WHOLE)

    def tell(tool, args, tool_context, error):
        return {"error": str(error)}

    runner = runner_for(scripted("clerk", tools=[read], on_tool_error_callback=tell), POLICY)
    (shown,) = await ask(runner, call("read"))
    assert "withheld" in shown["error"] and "SECRET" not in shown["error"]
