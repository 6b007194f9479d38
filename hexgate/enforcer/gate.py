"""The one way through for a call: translate, gather, evaluate and commit, then observe.

A failure before the tool starts denies the call. Nothing here is bound to an event loop.
"""

from __future__ import annotations

import asyncio
import copy
import inspect
import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack

from hexgate import telemetry
from hexgate.audit.masking import Masker
from hexgate.enforcer.attempts import Attempt, Kind, Ticket, Translation
from hexgate.enforcer.commit import Commit, about
from hexgate.enforcer.control import Control, StoreSetting
from hexgate.enforcer.exporting import Exporter
from hexgate.enforcer.guards import Guards, Refuse, Rewrite
from hexgate.enforcer.integrity_witness import IntegrityWitness
from hexgate.enforcer.lookout import Lookout
from hexgate.enforcer.metering import save_counts, usage_read
from hexgate.enforcer.monitor import Monitor
from hexgate.enforcer.options import GateOptions, check_options
from hexgate.enforcer.run import Run
from hexgate.enforcer.sources import find_policy
from hexgate.enforcer.witness import Seen
from hexgate.integrity.topology import Topology
from hexgate.policy import Plan, PolicySet
from hexgate.policy.facts import TRUST
from hexgate.policy.tree import TrustBar
from hexgate.runtime import Call, Decision, HexgateContext, HexgateError, Outcome, Ruling
from hexgate.runtime.decision import refusal
from hexgate.store import Store, StoreError, Transaction, open_store
from hexgate.store.tapping import TappedStore

logger = logging.getLogger("hexgate")

_UNRULED = Ruling(Outcome.ALLOW, "it needs no rule")
# A workflow that is used as a tool gives the refusal of a node inside it as its result.
_REFUSALS = ("[policy_denied]", "[approval_required]")
_WITHHELD = (
    "[policy_denied] Tool '{tool}' ran, but its result is withheld: {reason}. Do not call it again for that."
)


class Gate:
    """One policy and one store, for any number of runs of the agent called `agent`."""

    def __init__(
        self, agent: str, topology: Topology | None = None, /, **options: Unpack[GateOptions]
    ) -> None:
        check_options(options)
        self.agent = agent
        self.shadow = options.get("shadow", False)
        self.hides_tools = options.get("hide_forbidden_tools", False) and not self.shadow
        self._handler = options.get("approval_handler")
        self._notify = options.get("on_approval_request")
        self._trust = options.get("trust")
        self._guards = Guards(options.get("guards") or ())
        self._lookout = Lookout()
        self.source = find_policy(
            options.get("policy"),
            agent=agent,
            api_key=options.get("api_key"),
            accept=self._accept,
            shadow=self.shadow,
        )
        export = options.get("exporter")
        self._exporter = None if export is None else Exporter(export)
        self._store = _opened(options.get("store"), self._exporter)
        self.control = Control(store=self._store, signing_key=options.get("signing_key"))
        self.monitor = Monitor(self.control, topology or Topology(agent), self.shadow, options)
        logger.debug("Decisions for %s are signed by %s.", agent, self.control.audit.public_key)
        if self.shadow:
            logger.warning(
                "SHADOW MODE: the policy for %s is NOT ENFORCED. Refused calls are recorded, and run.", agent
            )

    async def begin(self, run_id: str, app: str, caller: HexgateContext) -> Run:
        """Start a run, under the policy as it now stands."""
        outdated = await self.source.refresh()
        try:
            self.control.keyring.refresh()
        except HexgateError as error:
            logger.error("The signing key changed and cannot be read, so the old one stays in use: %s", error)
        policy = self.source.policy
        run = Run(run_id, app, self.agent, caller, policy, self._guards.enabled(policy))
        run.stopped = outdated
        run.witnesses.append(IntegrityWitness(self.monitor, run))
        if policy.tree.flow:
            from hexgate.enforcer.flow_witness import FlowWitness

            run.flow = FlowWitness(run, self.control, policy.tree.flow)
            run.witnesses.append(run.flow)
        return run

    async def admit(self, run: Run, attempt: Attempt) -> Ticket:
        """Decide and record. It never raises: whatever goes wrong, the ticket says not to run."""
        started = time.perf_counter()
        try:
            ticket = await self._admit(run, attempt)
        except Exception as error:
            cause = _log_failure("A call was refused because it could not be recorded", error)
            call = Call(attempt.tool, {}, run.caller, attempt.agent)
            ticket = Ticket(refusal(call, f"it could not be recorded, as {cause}"), False, {}, Masker())
            run.note_refusal(ticket.decision)
        ticket.started = time.perf_counter()
        if attempt.kind is Kind.CALL:
            for witness in run.witnesses:
                witness.tally(attempt.tool, ticket.decision.ruling.outcome)
        if ticket.record or not ticket.runs:
            tool, seconds = ticket.masker.label(attempt.tool), ticket.started - started
            telemetry.report_decision(
                ticket.decision, tool=tool, record=ticket.record, shadow=self.shadow, seconds=seconds
            )
        return ticket

    async def review(self, run: Run, ticket: Ticket, result: Any) -> Any:
        """A result, or one item of a stream, as the model may see it."""
        for guard in run.after:
            answer = await guard.ask(ticket.decision.call, result)
            if isinstance(answer, Rewrite):
                result = answer.value
            elif isinstance(answer, Refuse):
                ticket.withheld = answer.reason
                if not self.shadow:
                    return _WITHHELD.format(tool=ticket.decision.tool, reason=answer.reason)
        return result

    async def observe(self, run: Run, seen: Seen) -> None:
        for witness in run.witnesses:
            try:
                await witness.observe(seen)
            except Exception as error:
                cause = _log_failure("What a run read could not be tracked", error)
                if not self.shadow:
                    run.stopped = run.stopped or f"what it read could not be tracked ({cause})"

    async def finish(
        self, run: Run, ticket: Ticket, result: Any = None, error: BaseException | None = None
    ) -> None:
        """Record how a call that started has ended."""
        call, masker = ticket.decision.call, ticket.masker
        fields = about(run, call, masker, self.shadow)
        fields["decision"], fields["status"] = ticket.record, "ok"
        fields["ms"] = int((time.perf_counter() - ticket.started) * 1e6) / 1000
        if isinstance(error, Exception):
            run.counts["errors"] += 1
            fields.update(status="error", error=masker.text(f"{type(error).__name__}: {error}"))
        elif error is not None:
            fields["status"] = "cancelled"
        elif isinstance(result, dict) and (result.get("error") or result.get("isError")):
            fields.update(status="error", error="the tool returned an error")
        elif call.tool not in run.succeeded and not (type(result) is str and result.startswith(_REFUSALS)):
            run.succeeded.append(call.tool)
        if fields["status"] == "error":
            for witness in run.witnesses:
                witness.tally(call.tool, "error")
        if ticket.withheld:
            fields["withheld"] = masker.text(ticket.withheld)
        if ticket.decision.ruling.request_id:
            fields["request"] = ticket.decision.request_id
        writer = self.control.keyring.writer

        def work(tx: Transaction) -> None:
            writer.append(tx, "outcome", fields)
            # The run may have ended, and been sealed, while this waited for a commit.
            if run.ended:
                writer.seal(tx)

        await self._try_to("record how a call ended", work, soon=not run.ended)
        if run.ended:
            await self.end(run)

    async def count(self, run: Run, amounts: Mapping[str, int]) -> None:
        """Count a model's use. If the policy reads it and it cannot be stored, the run stops: no cap would hold."""
        run.add(amounts)
        if usage_read(run.policy.facts) and not await self._try_to(
            "count usage", partial(save_counts, run=run)
        ):
            run.stopped = run.stopped or (None if self.shadow else "its usage could not be recorded")

    async def end(self, run: Run) -> None:
        """Close the run to further calls, and sign a head over its records."""
        run.ended = True
        await self.flush(run)

    async def flush(self, run: Run) -> None:
        """Write the run's counts and what its witnesses hold, and sign a head over the records, in one transaction."""
        works = [work for witness in run.witnesses if (work := witness.unsaved())]
        if run.has_unsaved:
            works.insert(0, partial(save_counts, run=run, ending=True))
        if works:
            writer = self.control.keyring.writer

            def save_and_seal(tx: Transaction) -> None:
                for work in works:
                    work(tx)
                writer.seal(tx)

            if await self._try_to("store what was seen in a run", save_and_seal):
                return
        await self.seal()

    async def note(self, run: Run, kind: str, fields: Mapping[str, Any]) -> None:
        """Record something about a run that is not a call. `fields` holds no secrets."""
        caller, writer = run.caller, self.control.keyring.writer
        record = {
            "user": caller.user_id,
            "session": caller.session_id,
            "run": run.id,
            "shadow": self.shadow,
            **fields,
        }
        await self._try_to(f"record a {kind}", lambda tx: writer.append(tx, kind, record))

    async def close(self) -> None:
        if (baselines := self.monitor.baselines).has_unsaved:
            await self._try_to("store the baselines", partial(baselines.save, now=time.time()))
        await self.seal()
        self.source.close()
        if self._exporter:
            await asyncio.to_thread(self._exporter.drain)

    async def seal(self) -> None:
        writer = self.control.keyring.writer
        if writer.has_unsealed:
            await self._try_to("seal the audit log", writer.seal)

    def _accept(self, policy: PolicySet) -> None:
        self._guards.check_names(policy)
        telemetry.note_redactions(policy)
        for warning in policy.warnings:
            logger.warning("%s", warning)

    async def _admit(self, run: Run, attempt: Attempt) -> Ticket:
        translation, objection = attempt.translated(attempt.sent)
        if run.before and not objection and attempt.kind is Kind.CALL:
            translation, objection = await self._guarded(run, attempt, translation)
        objection = run.objection or objection
        call = Call(attempt.tool, translation.judged, run.caller, attempt.agent, translation.route)
        plan = run.policy.plan(run.caller.user_roles, call.tool, call.route)
        if (plan.possible or self.shadow) and not objection and not attempt.settled:
            call = await self._gather(run, call, plan)
        objection, masker = objection or (attempt.obstacle if plan.possible else None), Masker(plan.redact)
        unruled = attempt.settled or (attempt.kind is not Kind.CALL and not plan.ruled)
        if unruled and not objection and await self._lookout.lets(run, attempt, self._store):
            return Ticket(Decision(_UNRULED, call), True, translation.passed, masker)
        commit = Commit(
            self.control.keyring.writer,
            self._lookout,
            run,
            attempt,
            call,
            plan,
            objection,
            self.shadow,
            self._handler is not None,
            telemetry.trace_id(),
            masker,
            masker.arguments(call.args),
        )
        decision = await self._store.submit(commit)
        if commit.asking:
            commit.answer = await self._ask_handler(decision)
            decision = await self._store.submit(commit)
        if commit.opened and self._notify:
            await _call_back("on_approval_request", self._notify, commit.opened)
        return Ticket(decision, commit.runs, translation.passed, masker, commit.record)

    async def _gather(self, run: Run, call: Call, plan: Plan) -> Call:
        facts: dict[str, Any] = {}
        if plan.bars:
            facts[TRUST] = {bar: await self._unmet(bar) for bar in plan.bars}
        for witness in run.witnesses:
            facts.update(await witness.gather(call, plan) or ())
        return call._replace(facts=facts) if facts else call

    async def _unmet(self, bar: TrustBar) -> str | None:
        if self._trust is None:
            from hexgate.identity import TrustChecker

            self._trust = TrustChecker()
        denial = await self._trust.check_async(**bar._asdict())
        return (
            None if denial is None else f"the agent is not trusted enough ({denial.reason}): {denial.detail}"
        )

    async def _guarded(
        self, run: Run, attempt: Attempt, translation: Translation
    ) -> tuple[Translation, str | None]:
        sent = attempt.sent
        for guard in run.before:
            shown = copy.deepcopy(translation.judged)
            answer = await guard.ask(Call(attempt.tool, shown, run.caller, attempt.agent))
            if isinstance(answer, Refuse):
                return translation, answer.reason
            if answer is not None or shown != translation.judged:
                wanted = shown if answer is None else answer.value
                sent, translation, objection = attempt.rewritten(sent, translation.judged, wanted)
                if objection:
                    return translation, objection
        return translation, None

    async def _ask_handler(self, decision: Decision) -> bool:
        assert self._handler is not None
        shown = Decision(decision.ruling, decision.call._replace(args=copy.deepcopy(decision.args)))
        return await _call_back("approval_handler", self._handler, shown) is True

    async def _try_to(self, what: str, work: Callable[[Any], object], *, soon: bool = False) -> bool:
        try:
            await (self._store.submit_soon(work) if soon else self._store.submit(work))
        except Exception as error:
            logger.error("Could not %s: %s", what, error)
            return False
        return True


def _opened(given: StoreSetting, exporter: Exporter | None) -> Store:
    store = given if isinstance(given, Store) else open_store(given)
    return TappedStore(store, exporter.put) if exporter else store


async def _call_back(name: str, function: Callable[[Any], Any], argument: object) -> object:
    """The application's answer, or None if it raised. A plain function may wait for a person, so it gets a thread."""
    try:
        answer = (
            function(argument)
            if inspect.iscoroutinefunction(function)
            else await asyncio.to_thread(function, argument)
        )
        return await answer if inspect.isawaitable(answer) else answer
    except Exception as error:
        logger.error("%s raised %s, so nothing was approved.", name, type(error).__name__)
        return None


def _log_failure(what: str, error: Exception) -> str:
    """Gives the cause that the model and the user may hear. A store's own text has its host, user or path."""
    if isinstance(error, StoreError):
        logger.error("%s: %s", what, error)
        return error.told
    logger.error("%s: %s", what, type(error).__name__)
    return type(error).__name__
