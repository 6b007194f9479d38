"""A plugin that puts the trust check in front of named tools."""

import difflib
from collections.abc import Iterable
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.plugins import BasePlugin
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.adk.workflow import BaseNode
from google.genai import types

from hexgate.adapters.google.openentity.inventory import Inventory, take_inventory
from hexgate.adapters.google.openentity.requirement import DENIED, Denial, Requirement, Subject
from hexgate.identity import TrustChecker
from hexgate.identity.errors import log
from hexgate.identity.standing import Bar
from hexgate.runtime import UsageError


class OpenEntityGate(BasePlugin):
    """Answers a call to one of `high_risk_tools` with a denial unless the subject clears the bar.

    A name that matches no tool fails the run before the model is asked anything. While the tools cannot
    all be listed and a name is still unmatched, every tool is gated. `late_tools` are gated without that
    check, for tools that only come to exist during a run. ADK does not show plugins a root `Workflow`,
    so an app that has one passes it as `workflow`.
    """

    def __init__(
        self,
        high_risk_tools: Iterable[str],
        *,
        min_tier: int = 2,
        require_sma: bool = True,
        deny_on_violation: str | None = "high",
        subject: Subject = None,
        trust: TrustChecker | None = None,
        late_tools: Iterable[str] = (),
        workflow: BaseNode | None = None,
        name: str = "open_entity_gate",
    ) -> None:
        super().__init__(name)
        self._unmatched = _names(high_risk_tools, "high_risk_tools")
        self._gated = self._unmatched | _names(late_tools, "late_tools")
        if not self._gated:
            raise UsageError("high_risk_tools is empty, so the gate would check nothing")
        self._requirement = Requirement(Bar(min_tier, require_sma, deny_on_violation), subject, trust)
        self._workflow = workflow
        self._partly_blind = False

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        agent = invocation_context.agent
        root = agent.root_agent if isinstance(agent, BaseAgent) else agent or self._workflow
        if root is None and self._unmatched and not self._partly_blind:
            raise UsageError("OpenEntityGate cannot see the tools of a root Workflow; pass it as workflow=")
        inventory = await self._survey(root, ReadonlyContext(invocation_context))
        # This stays set: the nested run of an AgentTool shows only part of the app, and would look complete.
        self._partly_blind = self._partly_blind or not inventory.complete
        if not self._partly_blind:
            self._insist(inventory)
        elif self._unmatched:
            log.error("Gating every tool until tools named %s are found", sorted(self._unmatched))

    async def before_agent_callback(
        self, *, agent: BaseAgent, callback_context: CallbackContext
    ) -> types.Content | None:
        # A task agent is offered to the model as a tool, yet starts without any tool callback.
        if agent.name in self._gated and (denial := await self._requirement.refusal_async(agent.name)):
            text = f"[{DENIED}] '{agent.name}' did not run. {denial['detail']}"
            return types.Content(role="model", parts=[types.Part(text=text)])
        return None

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> Denial | None:
        if tool.name in self._gated or self._unmatched:
            return await self._requirement.refusal_async(tool.name)
        return None

    async def _survey(self, root: object, context: ReadonlyContext) -> Inventory:
        inventory = await take_inventory(root, context, ask_toolsets=False)
        if self._unmatched - inventory.visible:
            inventory = await take_inventory(root, context, ask_toolsets=True)
        if hidden := self._gated & inventory.hidden:
            raise UsageError(
                f"OpenEntityGate cannot see {min(hidden)!r} run, as it is a function node or is inside an "
                "AgentTool with include_plugins=False; use @open_entity_verified() on the function"
            )
        self._unmatched -= inventory.visible
        return inventory

    def _insist(self, inventory: Inventory) -> None:
        faults = []
        for name in sorted(self._unmatched):
            close = difflib.get_close_matches(name, inventory.visible, n=1)
            faults.append(repr(name) + (f" (the closest name is {close[0]!r})" if close else ""))
        if faults:
            raise UsageError(
                f"OpenEntityGate found no tool called {', '.join(faults)}; "
                "fix the name, or move it to late_tools= if the tool is added during a run"
            )


def _names(given: Iterable[str], setting: str) -> frozenset[str]:
    names = list(given)
    if isinstance(given, str) or not all(isinstance(name, str) for name in names):
        raise UsageError(f'{setting} must be a list of tool names, such as ["transfer_funds"]')
    return frozenset(names)
