"""From an application's options to a gate and its observers."""

from __future__ import annotations

import logging
import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hexgate import telemetry
from hexgate.audit.exporting import Exporter
from hexgate.enforcer.control import Control
from hexgate.enforcer.options import GateOptions, check_options
from hexgate.gate.admit import Shared
from hexgate.gate.gate import Gate
from hexgate.gate.guards import Guards
from hexgate.gate.lookups import DEFAULT_SECONDS, Lookups
from hexgate.gate.observer import Observer, RunInfo
from hexgate.gate.sources import Accept, FixedPolicy, PolicyFile, PolicySetting, PolicySource
from hexgate.integrity.monitor import Monitor
from hexgate.integrity.observer import IntegrityObserver
from hexgate.integrity.topology import Topology
from hexgate.policy import PolicySet, parse_policy_set
from hexgate.policy.load.discovery import configured_policy, conventional_policy, no_policy
from hexgate.runtime import UsageError
from hexgate.runtime.settings import setting
from hexgate.runtime.threads import in_thread
from hexgate.telemetry.observer import telemetry_observer

if TYPE_CHECKING:
    from hexgate.identity import TrustChecker

logger = logging.getLogger("hexgate")


class Assembly:
    def __init__(self, agent: str, topology: Topology | None, options: GateOptions) -> None:
        check_options(options)
        shadow, guards = options.get("shadow", False), Guards(options.get("guards") or ())
        lookups = Lookups(options.get("lookups") or (), options.get("lookup_timeout", DEFAULT_SECONDS))
        self.hides_tools = options.get("hide_forbidden_tools", False) and not shadow
        self.source = find_policy(
            options.get("policy"),
            agent=agent,
            api_key=options.get("api_key"),
            accept=partial(_accept, guards, lookups),
            shadow=shadow,
        )
        export = options.get("exporter")
        self._exporter = None if export is None else Exporter(export)
        self.control = control = Control(store=options.get("store"), signing_key=options.get("signing_key"))
        control.keyring.listener = self._exporter.put if self._exporter else None
        control.notifier.start()
        self.monitor = Monitor(topology or Topology(agent), options)
        self.gate = Gate(
            agent,
            store=control.store,
            keyring=control.keyring,
            guards=guards,
            observers=[
                _Trust(options).observer,
                partial(IntegrityObserver, self.monitor),
                _flow_observer,
                telemetry_observer,
            ],
            shared=Shared(
                options.get("approval_handler"),
                options.get("on_approval_request"),
                telemetry.trace_id,
                lookups,
                control.notifier,
            ),
            shadow=shadow,
        )
        logger.debug("Decisions for %s are signed by %s.", agent, control.audit.public_key)
        if shadow:
            logger.warning(
                "SHADOW MODE: the policy for %s is NOT ENFORCED. Refused calls are recorded, and run.", agent
            )

    async def close(self) -> None:
        """Write all that is still in memory. The gate can be used again."""
        self.source.close()
        await in_thread(self._drain)

    def _drain(self) -> None:
        deferred = self.control.store.deferred
        deferred.add_closing(self.control.keyring.writer.seal)
        deferred.flush()
        if self.monitor.baselines.has_unsaved:
            deferred.start(self.monitor.baselines.save).result()
        if self._exporter:
            self._exporter.drain()


def find_policy(
    given: PolicySetting, *, agent: str, api_key: str | None, accept: Accept, shadow: bool
) -> PolicySource:
    """The first of: `given`, `HEXGATE_LOCAL_POLICY`, the server, `policies/<agent>.yaml`, `policy.yaml`."""
    if isinstance(given, PolicySet):
        accept(given)
        return FixedPolicy(given)
    if not isinstance(given, str | os.PathLike | None):
        raise UsageError(f"policy= takes a path or a PolicySet, not {type(given).__name__}")
    if isinstance(given, str) and "\n" in given:
        raise UsageError("policy= takes a path; for YAML text, pass hexgate.parse_policy_set(text)")
    path = Path(given) if given is not None else configured_policy()
    if path is None and (url := setting("HEXGATE_API_URL")):
        from hexgate.remote.served_policy import ServedPolicy

        return ServedPolicy(url, agent=agent, api_key=api_key, accept=accept, shadow=shadow)
    path = path or conventional_policy(agent)
    if path is not None:
        return PolicyFile(path, accept)
    if not shadow:
        raise no_policy(agent)
    return FixedPolicy(parse_policy_set("", "<no policy>"))


def _accept(guards: Guards, lookups: Lookups, policy: PolicySet) -> None:
    guards.check_names(policy)
    lookups.check_names(policy)
    telemetry.note_redactions(policy)
    for warning in policy.warnings:
        logger.warning("%s", warning)


# Flow and trust are imported only for a policy that uses them.
def _flow_observer(run: RunInfo) -> Observer | None:
    if run.policy.tree.flow is None:
        return None
    from hexgate.flow.observer import FlowObserver

    return FlowObserver(run, run.policy.tree.flow)


class _Trust:
    def __init__(self, options: GateOptions) -> None:
        self._checker = options.get("trust")

    def observer(self, run: RunInfo) -> Observer | None:
        if not run.policy.has_trust_bars:
            return None
        from hexgate.identity.observer import TrustObserver

        return TrustObserver(self._get)

    def _get(self) -> TrustChecker:
        from hexgate.identity import TrustChecker

        self._checker = self._checker or TrustChecker()
        return self._checker
