"""Recorded calls, decided again under another policy."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

import orjson

from hexgate.analysis.calls import lookup_results, worst_facts
from hexgate.analysis.explain import Step, explain
from hexgate.analysis.traffic import Record, policy_outcome, ran, root_of
from hexgate.audit.lines import record_id
from hexgate.audit.reading import time_of
from hexgate.audit.secrets import MASK
from hexgate.policy import Plan, PolicySet
from hexgate.policy.engine import routing
from hexgate.policy.engine.budgeting import EXACT, amount_of, value_of
from hexgate.policy.engine.facts import FACTS, LIMITS, LOOKUP, NOW, TRUST
from hexgate.policy.engine.flow_rules import FLOW
from hexgate.policy.engine.tree import ADMISSION
from hexgate.policy.engine.values import MISSING, field_of
from hexgate.policy.names import AGENT_TOOL, is_plain_name, recorded_subject
from hexgate.runtime import Call, Decision, HexgateContext, Outcome
from hexgate.runtime.decision import SCOPES, Limit

_MAX_CALLERS = 10_000


class Change(NamedTuple):
    """Calls of one tool, by one set of roles, that go from `old` to `new` for one reason.

    `new` is None if the log does not hold enough to decide.
    """

    tool: str
    roles: tuple[str, ...]
    old: Outcome
    new: Outcome | None
    reason: str
    rule: str | None


@dataclass(slots=True)
class Replay:
    """`changes` counts calls, and `examples` has the first record of each change.

    `skipped` counts the calls that a ban or a guard refused, on which no policy had a say.
    """

    replayed: int = 0
    skipped: int = 0
    changes: Counter[Change] = field(default_factory=Counter)
    examples: dict[Change, Record] = field(default_factory=dict)

    @property
    def changed(self) -> int:
        return sum(count for change, count in self.changes.items() if change.new)

    @property
    def undecidable(self) -> int:
        return self.changes.total() - self.changed

    def as_data(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("replayed", "changed", "undecidable", "skipped")}
        return counts | {"changes": [self._entry(*each) for each in self.changes.most_common()]}

    def _entry(self, change: Change, calls: int) -> dict[str, Any]:
        record = self.examples[change]
        example = {"record": record_id(record), "user": record["user"], "args": record["args"]}
        return change._asdict() | {"calls": calls, "example": example}


def replay(policy: PolicySet, records: Iterable[Record], agent_tools: Collection[str] = ()) -> Replay:
    """Decide each decision record again, oldest first. Budgets start empty, and are spent as the calls go.

    `agent_tools` names the tools that are agents, which matters if the policy is the first to gate them.
    """
    replayer = _Replayer(policy, agent_tools)
    for record in records:
        replayer.take(record)
    return replayer.result


class _Replayer:
    def __init__(self, policy: PolicySet, agent_tools: Collection[str]) -> None:
        self._keys = {name: AGENT_TOOL + name for name in agent_tools}
        self.policy = policy
        self.result = Replay()
        self._callers: dict[bytes, HexgateContext] = {}
        self._budgets = _Budgets()
        self._admits = ADMISSION in policy.tree.gates
        self._runs: set[str] = set()

    def take(self, record: Record) -> None:
        if self._admits and record["run"] not in self._runs:
            self._runs.add(record["run"])
            if record["tool"] != ADMISSION:
                # A start that needed no rule left no record, and would need one now.
                start: Record = {"tool": ADMISSION, "agent": root_of(record), "args": {}, "masked": ()}
                self._judge({**record, **start}, Outcome.ALLOW)
        old = policy_outcome(record)
        if old is None:
            self.result.skipped += 1
        else:
            self._judge(record, old)

    def _judge(self, record: Record, old: Outcome) -> None:
        policy, tool, agent = self.policy, record["tool"], record["agent"]
        route, args = None, record["args"]
        if "route" in record or tool in self._keys or not is_plain_name(policy, tool):
            subject = recorded_subject(policy, tool, args, record.get("route", self._keys.get(tool)))
            found = routing.route(policy, subject, root_of(record))
            route, args = found.route, routing.shown_arguments(subject, found, args, agent)
        for path in record.get("masked", ()):
            args = _blanked(args, path.split("."))
        caller = self._caller(record)
        plan = policy.plan(caller.user_roles, tool, route)
        call = Call(tool, args, caller, agent, route)
        decision = policy.evaluate(
            self._with_facts(call, plan, record) if plan.facts or plan.limits or plan.bars else call
        )
        ruling = decision.ruling
        if ruling.limits and (ruling.outcome is Outcome.ALLOW or ran(record)):
            self._budgets.spend(decision, record)
        self.result.replayed += 1
        if record["policy"] == policy.hash:
            return
        if doubt := self._doubt(decision, plan, record):
            self._note(Change(tool, caller.user_roles, old, None, doubt, decision.rule), record)
        elif ruling.outcome is not old:
            self._note(
                Change(tool, caller.user_roles, old, ruling.outcome, ruling.reason, decision.rule), record
            )

    def _note(self, change: Change, record: Record) -> None:
        self.result.changes[change] += 1
        self.result.examples.setdefault(change, record)

    def _caller(self, record: Record) -> HexgateContext:
        key = orjson.dumps((record["user"], record["roles"], record["attributes"], record.get("tenant")))
        caller = self._callers.get(key)
        if caller is None:
            if len(self._callers) >= _MAX_CALLERS:
                self._callers.clear()
            attributes = _unmasked(record["attributes"])
            caller = HexgateContext(
                user_id=record["user"],
                user_roles=record["roles"],
                attributes=attributes,
                tenant=record.get("tenant"),
            )
            self._callers[key] = caller
        return caller

    def _with_facts(self, call: Call, plan: Plan, record: Record) -> Call:
        facts: dict[str, Any] = {TRUST: dict.fromkeys(plan.bars)}
        recorded = {"run.id": record["run"], "run.agent": root_of(record), **record.get("facts", {})}
        for path in plan.facts:
            root, _, name = path.partition(".")
            if root in FACTS:
                facts.setdefault(root, {})[name] = recorded.get(path, MISSING)
        if NOW in plan.facts:
            facts[NOW] = recorded.get(NOW) or time_of(record).timestamp()
        if LOOKUP in plan.roots:
            facts[LOOKUP] = lookup_results(
                {path: _recorded(record, path) for path in plan.facts if path.startswith(LOOKUP)}
            )
        call = call._replace(facts=facts)
        facts[LIMITS] = {limit: self._budgets.used(limit, call, record) for limit in plan.limits}
        return call

    def _doubt(self, decision: Decision, plan: Plan, record: Record) -> str | None:
        """Why the log cannot tell the outcome, if it cannot."""
        call, outcome = decision.call, decision.ruling.outcome
        # An unknown value never grants, so what is allowed without it is allowed with it.
        if outcome is not Outcome.ALLOW and ("masked" in record or plan.facts or record["attributes"]):
            lost = _lost(call, record, plan)
            if lost and (path := _decisive(explain(self.policy, call).steps, lost)):
                return f"`{path}` {'was not recorded' if path in plan.facts else 'is masked'}"
        for name, facts in worst_facts(plan) if outcome is not Outcome.DENY else ():
            if self.policy.evaluate(call._replace(facts={**call.facts, name: facts})).outcome is not outcome:
                return f"it depends on `{name}`, which the log does not hold"
        return None


def _lost(call: Call, record: Record, plan: Plan) -> list[str]:
    """The paths whose values the run had, or could have had, and the record lacks."""
    lost = [f"args.{path}" for path in record.get("masked", ())]
    lost += [f"ctx.{name}" for name, value in call.caller.attributes.items() if value is MISSING]
    facts = (path for path in sorted(plan.facts) if not path.startswith(FLOW))
    return lost + [path for path in facts if field_of(call.facts, tuple(path.split("."))) is MISSING]


def _recorded(record: Record, path: str) -> Any:
    """A lookup's value at `path`, which the record may hold as part of a larger one."""
    for known, value in record.get("facts", {}).items():
        if f"{path}.".startswith(f"{known}.") and known not in record.get("masked_facts", ()):
            return field_of(value, tuple(path.split(".")[known.count(".") + 1 :]))
    return MISSING


def _decisive(steps: Iterable[Step], lost: list[str]) -> str | None:
    """A lost path that leaves a test unknown, where nothing else has settled the matter."""
    steps = list(steps)
    if any(step.kind == "forbid" and step.holds for step in steps):
        return None
    for step in steps:
        if step.holds is None:
            for read in (*step.missing, *step.values):
                read = read.removeprefix("used.")
                for path in (path for path in lost if _overlap(path, read)):
                    return path
        if step.holds is not False and (inner := _decisive(step.steps, lost)):
            return inner
    return None


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or f"{other}.".startswith(f"{one}.")


def _blanked(value: Any, fields: list[str]) -> Any:
    """`value`, with nothing to be learnt from what is at the path. A path does not number a list's items."""
    if not fields:
        return MISSING
    if isinstance(value, list):
        return [_blanked(item, fields) for item in value]
    if not isinstance(value, dict):
        return value
    # A key may itself hold dots.
    keys = ((".".join(fields[:end]), fields[end:]) for end in range(1, len(fields) + 1))
    return value | {key: _blanked(value[key], rest) for key, rest in keys if key in value}


def _unmasked(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A record does not list its altered attributes, so they are known by their looks."""
    marks = (MASK.encode(), b'{"sha256":')
    altered = {
        name for name, value in attributes.items() if any(map(orjson.dumps(value).__contains__, marks))
    }
    return {name: MISSING if name in altered else value for name, value in attributes.items()}


@dataclass(slots=True)
class _Budget:
    total: Decimal = Decimal(0)
    entries: deque[tuple[float, Decimal]] = field(default_factory=deque)


class _Budgets:
    def __init__(self) -> None:
        self._budgets: dict[tuple[Any, ...], _Budget] = {}

    def used(self, limit: Limit, call: Call, record: Record) -> Decimal:
        budget = self._of(limit, call, record)
        if limit.window:
            start = time_of(record).timestamp() - limit.window
            while budget.entries and budget.entries[0][0] <= start:
                budget.total = EXACT.subtract(budget.total, budget.entries.popleft()[1])
        return budget.total

    def spend(self, decision: Decision, record: Record) -> None:
        for limit in decision.ruling.limits:
            budget, amount = (
                self._of(limit, decision.call, record),
                amount_of(limit, decision.args) or Decimal(0),
            )
            budget.total = EXACT.add(budget.total, amount)
            if limit.window:
                budget.entries.append((time_of(record).timestamp(), amount))

    def _of(self, limit: Limit, call: Call, record: Record) -> _Budget:
        key = (
            limit,
            call.caller.tenant,
            *(map(record.get, _SUBJECTS[limit.per]) if limit.per in SCOPES else [value_of(limit, call)]),
        )
        return self._budgets.get(key) or self._budgets.setdefault(key, _Budget())


_SUBJECTS = {
    "run": ("user", "run"),
    "session": ("user", "app", "session"),
    "user": ("user",),
    "agent": ("agent",),
    "tenant": (),
}
