"""Governed copies of an agent and of an application."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, Unpack

from google.adk.apps import App
from google.adk.workflow import BaseNode

from hexgate.adapters.google.entry import Entry, Roles
from hexgate.adapters.google.exports import refuse_original
from hexgate.adapters.google.surveying import survey
from hexgate.adapters.google.topology import topology_of
from hexgate.analysis.calls import NO_POLICY
from hexgate.analysis.fit import misfits
from hexgate.enforcer.gate import Gate
from hexgate.enforcer.options import GateOptions
from hexgate.policy import PolicySet, parse_policy_set
from hexgate.runtime import UsageError

logger = logging.getLogger("hexgate")

MAX_LOGGED_FINDINGS = 10
N = TypeVar("N", bound=BaseNode)
_inspecting = ContextVar("hexgate_inspecting", default=False)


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
    return _entry(agent, None, options).guard(agent)


def protect(app: App, *, roles: Roles | None = None, **options: Unpack[GateOptions]) -> App:
    """A governed copy of `app`, for hosts that build their own runner, such as `adk web`.

    `roles` gets ADK's `ReadonlyContext` as each run starts, and gives the caller's roles or a whole
    `HexgateContext`. It may be async. If it raises, the run is refused. With no `roles`, the caller is
    the active `HexgateContext`.
    """
    if not isinstance(app, App):
        raise UsageError("protect() takes an App, as in protect(App(name=..., root_agent=agent))")
    if roles is not None and not callable(roles):
        raise UsageError("roles must be a function that takes ADK's ReadonlyContext")
    refuse_original(app.root_agent)
    return governed(app, roles, options)[0]


def governed(app: App, roles: Roles | None, options: GateOptions) -> tuple[App, Entry]:
    root: Any = app.root_agent
    entry = _entry(root, roles, options)
    return app.model_copy(update={"root_agent": entry.guard(root), "plugins": [entry, *app.plugins]}), entry


def _entry(root: object, roles: Roles | None, options: GateOptions) -> Entry:
    if not isinstance(root, BaseNode):
        raise UsageError(f"expected an ADK agent or workflow, not {type(root).__name__}")
    if _inspecting.get():
        options = {**options, "policy": parse_policy_set("", NO_POLICY), "shadow": False}
    gate = Gate(root.name, topology_of(root), **options)
    _log_misfits(gate.source.policy, root)
    return Entry(gate, roles)


def _log_misfits(policy: PolicySet, root: BaseNode) -> None:
    """Advice only, so whatever goes wrong here must not stop a runner from being built."""
    if policy.sources[0].name == NO_POLICY or not logger.isEnabledFor(logging.WARNING):
        return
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
