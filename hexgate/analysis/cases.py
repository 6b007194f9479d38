"""Test cases that are kept beside a policy, and what of the policy they leave untried."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hexgate.analysis.calls import SOMEONE, as_data, make_call
from hexgate.analysis.explain import Explanation, explain
from hexgate.policy import PolicySet, load_policy_set
from hexgate.policy.document import parse_document, read_source
from hexgate.policy.faults import Fault, Faults, PolicyError, Source, Span, quoted
from hexgate.policy.load import shapes as s
from hexgate.policy.load.loader import TEST_SUFFIXES
from hexgate.policy.names import KINDS
from hexgate.runtime import Decision, Outcome, UsageError
from hexgate.runtime.text import visible


@dataclass(frozen=True, slots=True)
class Case:
    """A caller, a call and the outcome that it must get. `reason` is text that the decision's must hold."""

    name: str
    span: Span
    tool: str
    expect: Outcome
    args: Mapping[str, Any]
    roles: tuple[str, ...] = ()
    user: str = SOMEONE
    attributes: Mapping[str, Any] | None = None
    agent: str | None = None
    facts: Mapping[str, Any] | None = None
    reason: str = ""
    kind: str | None = None
    tenant: str | None = None


@dataclass(frozen=True, slots=True)
class Result:
    case: Case
    explanation: Explanation

    @property
    def decision(self) -> Decision:
        return self.explanation.decision

    @property
    def passed(self) -> bool:
        return self.decision.outcome is self.case.expect and self.case.reason in self.decision.reason

    def __str__(self) -> str:
        case, decision = self.case, self.decision
        wanted = case.expect + (f" because of {quoted(case.reason)}" if case.reason else "")
        got = f"{decision.outcome}: {decision.reason}" + (f" ({decision.rule})" if decision.rule else "")
        heading = f"{case.span.file}:{case.span.line}: {case.name}"
        return "\n".join(map(visible, [heading, f"  expected {wanted}", f"  got {got}"]))

    def as_data(self) -> dict[str, Any]:
        case, decision = self.case, self.decision
        about = {"name": case.name, "file": case.span.file, "line": case.span.line, "passed": self.passed}
        outcome = {"expect": case.expect, "outcome": decision.outcome, "reason": decision.reason}
        return about | as_data(decision.call) | outcome | {"rule": decision.rule}


@dataclass(frozen=True, slots=True)
class Report:
    """`uncovered` names each tier, forbid and flow rule that decided no passing case, by its place."""

    results: tuple[Result, ...]
    uncovered: Mapping[Span, str]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if not result.passed]


def _case(fields: s.Fields, faults: Faults) -> Case:
    who = ", ".join(fields.get("roles", ())) or "no roles"
    usual: dict[str, Any] = {"name": f"{fields['tool']} with {who}", "args": {}}
    return Case(span=fields.node.span, **usual | fields)


_VALUES = s.Built(s.MapOf(s.Value()), lambda entries, _: {name: value for name, _, value in entries})
_CASE = s.Record(
    "a case",
    {
        "tool": (s.Text("a tool's name"), "The tool, or a reserved key such as agent.run."),
        "args": (_VALUES, "The arguments as the function receives them, with its defaults."),
        "expect": (s.OneOf("outcome", *Outcome), "The outcome: allow, deny or approval_required."),
        "reason": (s.Text(), "Text that the decision's reason must hold."),
        "name": (s.Text(), "What the case claims."),
        "roles": (s.ListOf(s.Text("a role's name")), "The caller's roles."),
        "user": (s.Text("a user's id"), "The caller's id."),
        "tenant": (s.Text("a tenant's name"), "The caller's tenant."),
        "attributes": (_VALUES, "What expressions read as ctx.name."),
        "agent": (s.Text("an agent's name"), "The calling agent."),
        "facts": (_VALUES, "How the run differs from a fresh one, such as run.tool_calls: 3."),
        "kind": (s.OneOf("kind", *KINDS), "What the tool is, where its name alone does not say."),
    },
    required=("tool", "expect"),
)
_FILE = s.Record(
    "a test file",
    {
        "cases": (
            s.ListOf(s.Built(_CASE, _case), empty=False),
            "List the cases, each with `tool` and `expect`.",
        ),
        "version": (s.OneOf("version", 1), "The version of the test format."),
    },
    required=("cases",),
)


def cases_schema() -> dict[str, Any]:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Hexgate tests", **_FILE.schema()}


def case_files(policy: Path) -> list[Path]:
    """`<policy>.test.yaml` and, for a folder of roles, each `*.test.yaml` in it."""
    folder = policy.is_dir()
    stem = Path(os.path.abspath(policy)) if folder and policy.name in ("", "..") else policy
    beside = [stem.with_name((stem.name if folder else stem.stem) + suffix) for suffix in TEST_SUFFIXES]
    inside = sorted(policy.iterdir()) if folder else []
    return [file for file in (*beside, *inside) if file.name.endswith(TEST_SUFFIXES) and file.is_file()]


def load_suites(
    policies: Sequence[Path], files: Sequence[Path] = ()
) -> dict[Path, tuple[PolicySet, list[Case]]]:
    """Each policy with the cases beside it, or with those in `files`. Raises `UsageError` if there is no case."""
    suites = {}
    for path in policies:
        sources = map(read_source, files or case_files(path))
        suites[path] = (load_policy_set(path), [case for source in sources for case in parse_cases(source)])
    if not any(cases for _, cases in suites.values()):
        wanted = policies[0].parent / (policies[0].stem + TEST_SUFFIXES[0])
        raise UsageError(f"there are no cases; write some in {wanted}")
    return suites


def parse_cases(source: Source) -> Sequence[Case]:
    faults = Faults()
    fields = _FILE.read(parse_document(source, faults), faults)
    faults.raise_errors()
    return tuple(fields["cases"])


def run_case(policy: PolicySet, case: Case) -> Result:
    try:
        call = make_call(
            policy,
            case.tool,
            case.args,
            roles=case.roles,
            user=case.user,
            attributes=case.attributes,
            agent=case.agent,
            facts=case.facts,
            kind=case.kind,
            tenant=case.tenant,
        )
    except UsageError as error:
        raise PolicyError([Fault("bad-case", "this case cannot be run", case.span, str(error))]) from None
    return Result(case, explain(policy, call))


def run_cases(policy: PolicySet, cases: Iterable[Case]) -> Report:
    results = tuple(run_case(policy, case) for case in cases)
    covered = {span for result in results if result.passed for span in _deciding(result.explanation)}
    parts = sorted(dict(_parts(policy)).items(), key=lambda part: (part[0].file, *part[0][1:]))
    return Report(results, {span: text for span, text in parts if span not in covered})


def _parts(policy: PolicySet) -> Iterator[tuple[Span, str]]:
    for forbid in policy.tree.forbids:
        yield forbid.span, f"forbid {', '.join(forbid.tools)}"
    for sink in policy.tree.flow.sinks if policy.tree.flow else ():
        yield sink.span, f"flow {sink.tool}"
    for role in policy.tree.roles.values():
        for rule in filter(None, (*role.rules.values(), role.default)):
            yield from ((tier.span, f"{rule.name}: {tier.mode}") for tier in rule.tiers)


def _deciding(explanation: Explanation) -> Iterator[Span]:
    if forbidding := [
        step.span for step in explanation.steps if step.kind == "forbid" and step.holds is not False
    ]:
        yield from forbidding
        return
    outcome = explanation.decision.outcome
    if outcome is not Outcome.ALLOW and any(step.kind == "role" and step.holds for step in explanation.steps):
        yield from (step.span for step in explanation.steps if step.kind == "flow" and not step.holds)
    for role in explanation.steps:
        for rule in (step for step in role.steps if step.kind == "rule"):
            tier = next((tier for tier in rule.steps if tier.holds), None)
            if tier and (role.holds or outcome is Outcome.DENY) and tier.text.startswith(outcome):
                yield tier.span
