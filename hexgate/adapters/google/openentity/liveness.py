"""A plugin that keeps a liveness lease at Moltbot Den."""

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from google.adk.agents.invocation_context import InvocationContext
from google.adk.plugins import BasePlugin
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext

from hexgate.adapters.google.openentity.requirement import DENIED
from hexgate.identity import adoption
from hexgate.identity.credentials import PUBLIC_DEN
from hexgate.identity.den import AUDIENCE, ChallengeSolver, DenSettings
from hexgate.identity.errors import log_failure
from hexgate.identity.lease import Lease, LeaseState
from hexgate.identity.wire import Clock
from hexgate.runtime import UsageError
from hexgate.runtime.failure import reports_failure
from hexgate.runtime.threads import in_thread
from hexgate.signing import SigningKey

# ADK gives a plugin five seconds to close.
CLOSE_SECONDS = 3.0
_REFUSALS = ("[policy_denied]", "[approval_required]", DENIED)


class MoltbotDenLiveness(BasePlugin):
    """Registers the agent on its first run, binds its identity, and renews the lease until `close()`.

    All of that happens on a thread of its own, so it never delays or fails a run. `adopt=True` also
    publishes the identity in the Open Entity registry, which is public and permanent.
    """

    def __init__(
        self,
        *,
        invite_code: str | None = None,
        challenge_solver: ChallengeSolver | None = None,
        report_quality: bool = False,
        adopt: bool = False,
        operator: str = "organization",
        agent_id: str | None = None,
        display_name: str | None = None,
        tagline: str = "A Google ADK agent",
        description: str = adoption.DEFAULT_DESCRIPTION,
        heartbeat_fallback: bool = True,
        key: SigningKey | None = None,
        url: str = PUBLIC_DEN,
        audience: str = AUDIENCE,
        registry: str | None = None,
        clock: Clock = time.time,
        name: str = "moltbotden_liveness",
    ) -> None:
        super().__init__(name)
        if not isinstance(adopt, bool) or not isinstance(report_quality, bool):
            raise UsageError('adopt and report_quality must be True or False; the text "false" is neither')
        settings = DenSettings(
            url=url,
            audience=audience,
            agent_id=agent_id,
            invite_code=invite_code or None,
            display_name=display_name,
            tagline=tagline,
            description=description,
            challenge_solver=challenge_solver,
        )
        publish = None
        if adopt:
            profile = adoption.Profile(name=display_name or name, description=description, operator=operator)
            target = adoption.adoption_registry(registry)

            def publish(key: SigningKey, app_name: str) -> None:
                adoption.adopt(key, replace(profile, name=display_name or app_name[:80]), target, clock=clock)

        self.url = settings.url
        self._lease = Lease(
            settings, adopt=publish, key=key, heartbeat_fallback=heartbeat_fallback, clock=clock
        )
        self._report_quality = report_quality
        self._raised: deque[str | None] = deque(maxlen=256)

    @property
    def state(self) -> LeaseState:
        return self._lease.state

    @property
    def api_key(self) -> str | None:
        return self._lease.api_key

    def start(self, app_name: str) -> None:
        """Start without waiting for a first run. Returns at once."""
        self._lease.start(app_name)

    async def wait(self, timeout: float = 60.0) -> LeaseState:
        """The state once the pass under way has ended, for scripts that would otherwise exit first."""
        return await in_thread(self._lease.wait, timeout)

    async def close(self) -> None:
        self._lease.close()
        await self.wait(CLOSE_SECONDS)

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        try:
            self.start(invocation_context.app_name)
        except RuntimeError as error:  # The process is out of threads, or is shutting down.
            log_failure("The liveness lease could not start", error)

    async def after_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, result: object
    ) -> None:
        # When another callback answers for a tool that raised, ADK reports the same call here as well.
        if not self._report_quality or _is_refusal(result) or tool_context.function_call_id in self._raised:
            return
        self._report(tool, "error" if reports_failure(result) else None)

    async def on_tool_error_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext, error: Exception
    ) -> None:
        if self._report_quality:
            self._raised.append(tool_context.function_call_id)
            self._report(tool, type(error).__name__)

    def _report(self, tool: BaseTool, failure: str | None) -> None:
        # A bare BaseTool stands in for a name that the model made up, and such a name could hold anything.
        if type(tool) is not BaseTool:
            self._lease.report(tool.name, failure)


def _is_refusal(result: object) -> bool:
    values = result.values() if isinstance(result, Mapping) else [result]
    return any(isinstance(value, str) and value.startswith(_REFUSALS) for value in values)
