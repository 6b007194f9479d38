"""Gated copies of an agent and of an application."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, Unpack, cast
from weakref import WeakKeyDictionary

from google.adk.apps import App
from google.adk.workflow import BaseNode

from hexgate.adapters.google.describe.topology import topology_of
from hexgate.adapters.google.enforce import adk_internals
from hexgate.adapters.google.enforce.adk_check import check_names
from hexgate.adapters.google.enforce.callers import Roles
from hexgate.adapters.google.enforce.export_check import refuse_original
from hexgate.adapters.google.enforce.nodes import gates_of
from hexgate.adapters.google.enforce.plugin import HexgatePlugin
from hexgate.adapters.google.surveying import survey
from hexgate.analysis.calls import NO_POLICY
from hexgate.analysis.fit import misfits
from hexgate.enforcer.options import GateOptions
from hexgate.enforcer.policy_enforcer import PolicyEnforcer
from hexgate.policy import PolicySet, parse_policy_set
from hexgate.runtime import UsageError

logger = logging.getLogger("hexgate")

MAX_LOGGED_FINDINGS = 10
N = TypeVar("N", bound=BaseNode)
_inspecting = ContextVar("hexgate_inspecting", default=False)
_checked: WeakKeyDictionary[PolicySet, set[str]] = WeakKeyDictionary()


@contextmanager
def inspecting() -> Iterator[None]:
    """For importing an agent only to read it. A gate that is built meanwhile needs no policy, and allows no tool."""
    token = _inspecting.set(True)
    try:
        yield
    finally:
        _inspecting.reset(token)


def wrap_google_agent(agent: N, **options: Unpack[GateOptions]) -> N:
    """A copy of an agent or a graph that obeys the policy under any runner. The original is untouched.

    The caller is the active `HexgateContext`. The options are those of `HexgateRunner`.
    """
    if not isinstance(agent, BaseNode):
        raise UsageError(f"expected an ADK agent or workflow, not {type(agent).__name__}")
    check_names(adk_internals.NEEDED)
    if _inspecting.get():
        options = {**options, "policy": parse_policy_set("", NO_POLICY), "shadow": False}
    enforcer = PolicyEnforcer.for_agent(agent.name, topology_of(agent), **options)
    _log_misfits(enforcer, agent)
    return HexgatePlugin(enforcer).gated_agent(agent)


def protect(app: App, *, roles: Roles | None = None, **options: Unpack[GateOptions]) -> App:
    """A gated copy of `app`, for hosts that build their own runner, such as `adk web`.

    `roles` gets ADK's `ReadonlyContext` as each run starts, and gives the caller's roles or a whole
    `HexgateContext`. It may be async. If it raises, the run is refused. With no `roles`, the caller is
    the active `HexgateContext`.
    """
    if not isinstance(app, App):
        raise UsageError("protect() takes an App, as in protect(App(name=..., root_agent=agent))")
    if roles is not None and not callable(roles):
        raise UsageError("roles must be a function that takes ADK's ReadonlyContext")
    refuse_original(app.root_agent)
    gated, plugin = with_root(app, wrap_google_agent(cast(BaseNode, app.root_agent), **options))
    plugin.roles = roles
    return gated


def with_root(app: App, wrapped: BaseNode) -> tuple[App, HexgatePlugin]:
    """`app` with a wrapped agent for its root, and that agent's plugin first, so that it sees each run begin."""
    plugin = cast(HexgatePlugin, gates_of(wrapped)[-1])
    return app.model_copy(update={"root_agent": wrapped, "plugins": [plugin, *app.plugins]}), plugin


def _log_misfits(enforcer: PolicyEnforcer, root: BaseNode) -> None:
    """Advice only, so whatever goes wrong here must not stop a runner from being built."""
    policy, shape = enforcer.policy, enforcer.parts.monitor.topology
    if policy.sources[0].name == NO_POLICY or not logger.isEnabledFor(logging.WARNING):
        return
    # A runner that is built for each request would otherwise say the same each time.
    if shape in (checked := _checked.setdefault(policy, set())):
        return
    checked.add(shape)
    try:
        findings = misfits(policy, survey(root))
    except Exception as error:
        logger.debug("The policy could not be checked against %s: %r", root.name, error)
        return
    if findings:
        shown = "\n".join(map(str, findings[:MAX_LOGGED_FINDINGS]))
        logger.warning(
            "The policy does not fit %s. `hexgate check --agent` lists all findings (%d).\n%s",
            root.name,
            len(findings),
            shown,
        )
