"""The plugin and the decorator, under ADK's Runner."""

import copy
import inspect

import pytest
from google.adk.tools import AgentTool, FunctionTool, ToolContext
from google.adk.tools.base_toolset import BaseToolset
from google.adk.workflow import START, Workflow

from hexgate.adapters.google.openentity import OpenEntityGate, open_entity_verified
from hexgate.identity import LocalIssuer
from hexgate.runtime import UsageError
from hexgate.signing import SigningKey
from tests.identity.scripted import agent, runner, turn

PAY = ("pay", {"amount": 5})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> dict:
        """Send money."""
        paid.append(amount)
        return {"sent": amount}

    return pay


def look() -> dict:
    """Harmless."""
    return {"seen": True}


@pytest.fixture
def vouch(registry, issuer, clock):
    def vouch():
        registry.publish(issuer.tier(2))
        registry.publish(issuer.posture())
        clock.now += 60

    return vouch


class Bank(BaseToolset):
    def __init__(self, function):
        super().__init__(tool_name_prefix="bank")
        self.tools = [FunctionTool(function)]
        self.down = False

    async def get_tools(self, readonly_context=None):
        if self.down:
            raise ConnectionError
        return self.tools


async def test_a_named_tool_runs_only_once_the_agent_clears_the_bar(checker, vouch, pay, paid, me):
    app = runner(agent([pay, look], PAY, ("look", {})), OpenEntityGate(["pay"], trust=checker))

    assert await turn(app) == {
        "look": {"seen": True},
        "pay": {
            "error": "open_entity_denied",
            "denied": True,
            "reason": "tier_too_low",
            "detail": "This needs trust tier 2, and the identity has tier 0.",
            "eid": me,
            "required": {"min_tier": 2, "require_sma": True, "deny_on_violation": "high"},
            "observed": {"trust_tier": 0},
            "subject": "self",
        },
    }
    assert paid == []
    vouch()
    await turn(app)
    assert paid == [5]


@pytest.mark.parametrize("shape", ["sub-agent", "agent tool", "toolset", "workflow"])
async def test_the_gate_holds_however_the_tool_is_reached(checker, vouch, pay, paid, shape):
    inner = agent([pay], PAY, name="inner")
    root = {
        "sub-agent": lambda: agent([], ("transfer_to_agent", {"agent_name": "inner"}), sub_agents=[inner]),
        "agent tool": lambda: agent([AgentTool(inner)], ("inner", {"request": "go"})),
        "toolset": lambda: agent([Bank(pay)], ("bank_pay", {"amount": 5})),
        "workflow": lambda: Workflow(name="flow", edges=[(START, inner)]),
    }[shape]()
    names = ["bank_pay" if shape == "toolset" else "pay"]
    app = runner(root, OpenEntityGate(names, trust=checker, workflow=root if shape == "workflow" else None))

    await turn(app)
    assert paid == []
    vouch()
    await turn(app)
    assert paid == [5]


async def test_a_task_agent_named_as_a_tool_is_gated(checker, pay, paid):
    task = agent([pay], PAY, name="payer", mode="task")
    root = agent([], ("payer", {"request": "go"}), sub_agents=[task])

    events = await runner(root, OpenEntityGate(["payer"], trust=checker)).run_debug("go", quiet=True)

    assert paid == []
    assert "[open_entity_denied] 'payer' did not run" in repr([event.model_dump() for event in events])


@pytest.mark.parametrize(("name", "closest"), [("pya", "pay"), ("pay", "bank_pay")])
async def test_a_misspelt_name_fails_every_run_before_any_tool(checker, pay, paid, name, closest):
    tools = [pay] if closest == "pay" else [Bank(pay)]
    app = runner(agent(tools, (closest, {"amount": 5})), OpenEntityGate([name], trust=checker))

    for _ in range(2):
        with pytest.raises(RuntimeError, match=f"no tool called '{name}'"):
            await turn(app)
    assert paid == []


async def test_while_a_toolset_is_down_and_a_name_unmatched_every_tool_is_gated(checker, pay, paid, caplog):
    bank = Bank(look)
    bank.down = True

    answers = await turn(runner(agent([pay, bank], PAY), OpenEntityGate(["pya"], trust=checker)))

    assert (answers["pay"]["denied"], paid) == (True, [])
    assert "pya" in caplog.text


@pytest.mark.parametrize(
    ("name", "shown", "message"),
    [("pay", False, "workflow="), ("pays", True, "closest name is 'pay'"), ("look", True, "function node")],
)
async def test_a_workflow_that_the_gate_cannot_cover_does_not_run(checker, pay, name, shown, message):
    flow = Workflow(name="flow", edges=[(START, look, FunctionTool(pay))])

    with pytest.raises(RuntimeError, match=message):
        await turn(runner(flow, OpenEntityGate([name], trust=checker, workflow=flow if shown else None)))


async def test_a_tool_that_plugins_cannot_see_fails_the_run(checker, pay, paid):
    hidden = AgentTool(agent([pay], PAY, name="inner"), include_plugins=False)
    root = agent([pay, hidden], ("inner", {"request": "go"}))

    with pytest.raises(RuntimeError, match="include_plugins=False"):
        await turn(runner(root, OpenEntityGate(["pay"], trust=checker)))
    assert paid == []


async def test_a_visible_namesake_does_not_cover_for_a_hidden_toolset(checker, pay, paid):
    inner = agent([Bank(pay)], ("bank_pay", {"amount": 5}), name="inner")
    namesake = FunctionTool(look)
    namesake.name = "bank_pay"
    root = agent([namesake, AgentTool(inner, include_plugins=False)], ("inner", {"request": "go"}))

    with pytest.raises(RuntimeError, match="include_plugins=False"):
        await turn(runner(root, OpenEntityGate(["bank_pay"], trust=checker)))
    assert paid == []


async def test_a_late_tool_is_gated_without_being_found_first(checker, pay, paid):
    def add(callback_context, llm_request):
        llm_request.append_tools([FunctionTool(pay)])

    root = agent([], PAY, before_model_callback=add)

    answers = await turn(runner(root, OpenEntityGate([], late_tools=["pay"], trust=checker)))

    assert (answers["pay"]["reason"], paid) == ("tier_too_low", [])


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (lambda: None, "invalid_subject"),
        (lambda: 1 / 0, "invalid_subject"),
        (SigningKey(bytes(32)).did, "tier_too_low"),
    ],
)
async def test_the_agents_own_standing_never_passes_for_a_counterpartys(checker, vouch, pay, subject, reason):
    vouch()

    answers = await turn(runner(agent([pay], PAY), OpenEntityGate(["pay"], subject=subject, trust=checker)))

    assert (answers["pay"]["reason"], answers["pay"]["subject"]) == (reason, "counterparty")


@pytest.mark.parametrize(
    "build",
    [
        lambda: OpenEntityGate("pay"),
        lambda: OpenEntityGate([]),
        lambda: OpenEntityGate([look]),
        lambda: OpenEntityGate(["pay"], deny_on_violation="hihg"),
        lambda: OpenEntityGate(["pay"], subject="bob"),
        lambda: open_entity_verified(look),
        lambda: open_entity_verified(min_tier=5),
        lambda: open_entity_verified()(FunctionTool(look)),
    ],
)
def test_misuse_fails_at_once(build):
    with pytest.raises(UsageError):
        build()


@pytest.mark.parametrize("kind", ["sync", "async", "generator", "async generator", "method", "stacked"])
async def test_a_decorated_tool_of_any_kind_is_denied_and_then_runs(checker, vouch, paid, kind):
    verified = open_entity_verified(trust=checker)

    def plain(amount: int, tool_context: ToolContext):
        paid.append(amount)

    async def coroutine(amount: int):
        paid.append(amount)

    def generator(amount: int):
        yield paid.append(amount) or "paid"

    async def async_generator(amount: int):
        yield paid.append(amount) or "paid"

    class Till:
        @verified
        def method(self, amount: int):
            paid.append(amount)

    tool = {
        "sync": verified(plain),
        "async": verified(coroutine),
        "generator": verified(generator),
        "async generator": verified(async_generator),
        "method": Till().method,
        "stacked": open_entity_verified(0, require_sma=False, trust=checker)(verified(plain)),
    }[kind]
    app = runner(agent([tool], (tool.__name__, {"amount": 5})))

    assert "tier_too_low" in repr(await turn(app))
    assert paid == []
    vouch()
    await turn(app)
    assert paid == [5]


def test_a_decorated_function_keeps_its_face_and_reads_settings_at_first_use(pay, me, monkeypatch):
    gated = open_entity_verified(require_sma=False)(pay)
    team = LocalIssuer(SigningKey(), "trust")
    team.attest_tier(me, 2)
    monkeypatch.setenv("HEXGATE_TRUST_FOLDER", "trust")
    assert gated(5)["reason"] == "not_configured"

    monkeypatch.setenv("HEXGATE_TRUST_ISSUERS", team.key.did)

    assert gated(5) == copy.deepcopy(gated)(5) == {"sent": 5}
    assert (gated.__name__, gated.__doc__) == ("pay", "Send money.")
    assert inspect.signature(gated) == inspect.signature(pay)
