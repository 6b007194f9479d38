"""A least-privilege draft of a policy, from the calls that ran."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hexgate.analysis.evidence import Evidence
from hexgate.analysis.traffic import Record, policy_outcome, ran, root_of
from hexgate.analysis.writing import comment, expression, is_nameable, literal, scalar
from hexgate.policy import parse_policy_set
from hexgate.policy.engine.policy_set import MAX_JUDGED_ROLES
from hexgate.policy.engine.tree import (
    AGENT_KEYS,
    DEFAULT_ROLE,
    SINGLE_KEYS,
    SKILL_KEYS,
    is_reserved,
    rule_names,
)
from hexgate.runtime import FREE, Outcome, UsageError

MAX_ROLE_NAME = 100
_BLOCKS = {prefix: ("agents", way) for way, prefix in AGENT_KEYS.items()}
_BLOCKS |= {prefix: ("skills", way) for way, prefix in SKILL_KEYS.items()}
_HEADER = (
    "It allows what was seen and no more. Read it before you enforce it: what a hijacked or",
    "mistaken agent did while it was observed is allowed too.",
)


@dataclass(frozen=True, slots=True)
class Draft:
    """`text` is the policy, drafted from `calls` calls. `left_out` has the names that no rule can be written for."""

    text: str
    calls: int
    agents: tuple[str, ...]
    left_out: tuple[str, ...]


class _Use(NamedTuple):
    """`key` is a tool or a reserved key, and `held` says that a person approved the call."""

    key: str
    held: bool
    roles: tuple[str, ...]


@dataclass(slots=True)
class _Seen:
    args: Evidence = field(default_factory=Evidence)
    users: set[str] = field(default_factory=set)
    refused: int = 0


def learn(records: Iterable[Record]) -> Draft:
    """Draft from decision records. Calls that were refused teach nothing, unless shadow mode ran them.

    Raises `UsageError` if no call ran.
    """
    uses: dict[_Use, _Seen] = {}
    agents, left_out, days = set(), set(), set()
    for record in records:
        said = policy_outcome(record)
        key = rule_names(record["tool"], record.get("route"))[0]
        if said is None or not ran(record) or (record.get("route") == FREE):
            continue
        roles = tuple(sorted(record["roles"][:MAX_JUDGED_ROLES]))
        if not is_nameable(key.partition(":")[2] or "-" if is_reserved(key) else key) or any(
            map(_is_long, roles)
        ):
            left_out.add(key)
            continue
        use = _Use(key, said is Outcome.APPROVAL_REQUIRED and not record.get("shadow"), roles)
        seen = uses.get(use) or uses.setdefault(use, _Seen())
        seen.args.add({} if is_reserved(key) else record["args"], "", record.get("masked", ()))
        seen.users.add(record["user"])
        seen.refused += said is not Outcome.ALLOW and not use.held
        agents.add(root_of(record) or "")
        days.add(record["time"][:10])
    if not uses:
        raise UsageError("the log has no call that ran; run the agent with `shadow=True` first")
    calls = sum(seen.args.count for seen in uses.values())
    about = f"Drafted by `hexgate learn` from {_counted(calls, 'call')}, {min(days)} to {max(days)}."
    notes = [
        about,
        *_HEADER,
        *(f"Left out, as no rule can name it or its caller: {each}" for each in sorted(left_out)),
    ]
    text = "\n".join([*map(comment, notes), "version: 1", "roles:", *_roles(uses), ""])
    parse_policy_set(text, "<draft>")
    return Draft(text, calls, tuple(sorted(agents)), tuple(sorted(left_out)))


def _is_long(role: str) -> bool:
    return len(role) > MAX_ROLE_NAME


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _roles(uses: dict[_Use, _Seen]) -> Iterator[str]:
    # Roles that were held together share no credit: the rarest one gets the rule, and it asks for the others.
    spread = Counter(role for roles in {use.roles for use in uses} for role in roles)
    by_role: dict[str, dict[_Use, _Seen]] = {}
    for use in sorted(uses):
        owner = min(use.roles, key=spread.__getitem__, default="") or DEFAULT_ROLE
        by_role.setdefault(owner, {})[use] = uses[use]
    for role, own in sorted(by_role.items()):
        yield f"  {scalar(role)}:"
        if role == DEFAULT_ROLE and len(by_role) > 1 and not any(use.roles for use in own):
            yield "    constraints:"
            yield "      - count(user.roles) == 0  # or else any role that is not listed here would get these"
        yield from _blocks(role, own)


def _blocks(role: str, uses: dict[_Use, _Seen]) -> Iterator[str]:
    blocks: dict[str, dict[str, list[list[str]]]] = {}
    for use, seen in uses.items():
        prefix, _, target = use.key.partition(":")
        block, way = _BLOCKS.get(f"{prefix}:", ("", "")) if target else ("", "")
        single = ((own, "") for own, key in SINGLE_KEYS.items() if key == use.key)
        block, name = (block, target) if block else next(single, ("tools", use.key))
        blocks.setdefault(block, {}).setdefault(name, []).append(list(_tier(role, use, seen, way)))
    for block, rules in blocks.items():
        yield f"    {block}:"
        for name, tiers in rules.items():
            yield from [f"      {scalar(name)}:"] if name else ()
            margin = " " * (8 if name else 6)
            for tier in _reachable(tiers):
                marks = ["- ", *["  "] * len(tier)] if tiers[1:] else [""] * len(tier)
                yield from (margin + mark + line for mark, line in zip(marks, tier, strict=False))


def _reachable(tiers: list[list[str]]) -> list[list[str]]:
    """Tiers that ask for more roles come first, so that each can be reached.

    Approval comes after allow, unless nothing tells their calls apart: then the stricter one must decide.
    """
    allowing = [tier for tier in tiers if tier[0].startswith("mode: allow")]

    def place(tier: list[str]) -> tuple[int, int]:
        hidden = any(_conditions(each) <= _conditions(tier) for each in allowing)
        return 0 if tier in allowing else -1 if hidden else 1, -"".join(tier).count("user.roles")

    return sorted(tiers, key=place)


def _conditions(tier: list[str]) -> set[str]:
    return {line.partition("  #")[0] for line in tier if line.startswith(("  - ", "via: "))}


def _tier(role: str, use: _Use, seen: _Seen, way: str) -> Iterator[str]:
    evidence = f"{_counted(seen.args.count, 'call')} by {_counted(len(seen.users), 'user')}"
    if use.held:
        evidence += ", each approved; add `approvers`"
    elif seen.refused:
        evidence += f"; the policy in shadow mode would have stopped {seen.refused}"
    yield f"mode: {Outcome.APPROVAL_REQUIRED if use.held else Outcome.ALLOW}  {comment(evidence)}"
    yield from [f"via: [{way}]"] if way else ()
    found = list(seen.args.tests("args", seen.args.count))
    tests = [(f"{literal(other)} in user.roles", "held together") for other in use.roles if other != role]
    tests += [(test, why) for test, why in found if test]
    yield from ["constraints:"] if tests else ()
    yield from (f"  - {expression(test)}  {comment(why)}" for test, why in tests)
    yield from (comment(f"Not constrained: {why}") for test, why in found if not test)
    if hidden := [f"args.{name}" for name, each in seen.args.fields.items() if each.hidden == each.count]:
        yield f"redact: [{', '.join(hidden)}]"
