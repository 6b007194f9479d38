"""Turns "any call by any set of roles" into a finite list of questions, and their findings into a report.

A caller gets the best answer of any of its roles, so a set of roles gains only if one of them does, and
roles can be taken one at a time. The exceptions take two: see `_callers` and `_hand_over`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import count, product
from typing import NamedTuple

from hexgate.analysis.diff.actions import Action, actions_on, patterns_in
from hexgate.analysis.diff.inputs import Vocabulary
from hexgate.analysis.diff.names import Unlisted, unlisted_names
from hexgate.analysis.diff.questions import NEW, OLD, Goal, Question, possible_terms
from hexgate.analysis.diff.report import Change, Diff, Undecided
from hexgate.analysis.diff.search import Searcher, Shown
from hexgate.analysis.diff.settings import masking_changes
from hexgate.analysis.diff.sides import Caller, Reader, Side, Stranger, Test, outline, role_name, tests_in
from hexgate.analysis.diff.terms import Terms, described, relaxed
from hexgate.policy import PolicySet
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.patterns import is_glob
from hexgate.policy.engine.tree import is_reserved
from hexgate.policy.names import AGENT_TOOL, CONTROL_TOOLS, prefix_of
from hexgate.runtime import Outcome

_Sides = tuple[Side, Side]
_Asker = tuple[Caller, list[list[Terms]]]
_APPROVAL = frozenset(("approvers", "quorum", "confirm", "expires_in"))
_ASKS = (Outcome.DENY, Outcome.APPROVAL_REQUIRED)


class _Tally(NamedTuple):
    """What is known of one action. `shown` has the place in the report of each edit's example."""

    action: Action
    reported: set[Hashable]
    shown: dict[tuple[_Sides, Goal], int]


class Survey:
    def __init__(self, old: PolicySet, new: PolicySet, deadline: float) -> None:
        self._policies = (old, new)
        roles = list(dict.fromkeys((*new.roles, *old.roles)))
        self._globs, tools = patterns_in(old.tree, new.tree)
        self._vocabulary = Vocabulary(frozenset(roles), tools)
        samples = (f"unknown_role{number or ''}" for number in count())
        stranger = Stranger(next(name for name in samples if name not in roles))
        self._singles: list[Caller] = [*((name,) for name in roles), (), (stranger,)]
        self._one_sided = [
            caller
            for caller in self._singles
            if caller and len({bool(each.judged_roles([role_name(caller[0])])) for each in (old, new)}) == 2
        ]
        self._reader = Reader()
        self._searcher = Searcher(self._policies, self._vocabulary, deadline)
        self._changes: dict[int, list[Change]] = {OLD: [], NEW: []}
        self._undecided: dict[tuple[str, str], list[str]] = {}

    def run(self, progress: Callable[[float], None]) -> Diff:
        subjects: list[str | Unlisted] = [*sorted(self._vocabulary.tools), *self._unlisted()]
        actions = actions_on(subjects, *self._policies)
        reported: dict[str | None, set[Hashable]] = {}
        for action in actions:
            topic = None if self._only_regated(action.name) else action.name
            self._examine(action, reported.setdefault(topic, set()))
            progress(1 / len(actions))
        undecided = (
            Undecided(roles=tuple(dict.fromkeys(roles)), tool=tool, reason=reason)
            for (tool, reason), roles in self._undecided.items()
        )
        return Diff(tuple(self._changes[NEW]), tuple(self._changes[OLD]), tuple(undecided))

    def _only_regated(self, name: str) -> bool:
        """Any tool may be an agent, so switching that gate touches each one. One example serves for all."""
        named = any(each.names(name) for each in self._policies)
        return name.startswith(AGENT_TOOL) and self._switched(name) and not named

    def _switched(self, key: str) -> bool:
        return len({prefix_of(key) in each.tree.gates for each in self._policies}) == 2

    def _unlisted(self) -> list[Unlisted]:
        old, new = self._policies
        same_gates = old.tree.gates == new.tree.gates
        if same_gates and self._general_rules(old) == self._general_rules(new):
            # Only a key can differ then, by the listed tool that it is reached through.
            globs = [group for group in self._globs if is_reserved(group[0])]
        else:
            globs = list(self._globs)
        classes, complete = unlisted_names(globs, self._vocabulary.tools)
        if not complete:
            self._undecided["*", "the globs overlap in too many ways to try each"] = []
        return classes

    def _general_rules(self, policy: PolicySet) -> Hashable:
        """All that a policy says about tools that it does not list by name."""
        read, tool = self._reader, "*"
        rules = frozenset(
            (name, rule.name, read.answer(policy, name, role, rule, tool), *(t.redact for t in rule.tiers))
            for name, role in policy.tree.roles.items()
            for rule in (*role.rules.values(), role.default)
            if rule and (rule is role.default or is_glob(rule.name))
        )
        forbids = frozenset(
            (glob, forbid.when and read.test(policy, forbid.when, None, None, tool))
            for forbid in policy.tree.forbids
            for glob in filter(is_glob, forbid.tools)
        )
        return (frozenset(policy.roles), rules, forbids)

    def _examine(self, action: Action, reported: set[Hashable]) -> None:
        for looser, change in masking_changes(self._policies, action):
            if change.reason not in reported:
                reported.add(change.reason)
                self._changes[looser].append(change)
        tally = _Tally(action, reported, {})
        shifted = []
        for caller in self._callers(action):
            sides = self._sides(caller, action)
            if sides[OLD] == sides[NEW]:
                continue
            edit = outline(*sides)
            for goal in self._searcher.open_goals(edit):
                met = self._pursue(goal, caller, sides, edit, tally)
                # Where `user.roles` is read, what a role loses may be hidden by what another still grants.
                if (goal.tight, goal.loose) == _ASKS and len(caller) == 1 and (met or _reading_roles(sides)):
                    shifted.append((caller, 1 - goal.looser))
        others = self._askers(action) if shifted else []
        for caller, looser in shifted:
            self._hand_over(caller, looser, others, tally)

    def _pursue(self, goal: Goal, caller: Caller, sides: _Sides, edit: _Sides, tally: _Tally) -> bool:
        """Records the finding, and returns whether the goal may be met."""
        action, changes = tally.action, self._changes[goal.looser]
        # What one role shows needs no second example with more roles, or by another route.
        if any((goal, roles) in tally.reported for roles in (caller, *zip(caller))):
            return True
        if (index := tally.shown.get((edit, goal))) is not None:
            if len(caller) == 1 and isinstance(caller[0], str):
                changes[index] = replace(changes[index], also=(*changes[index].also, caller[0]))
            tally.reported.add((goal, caller))
            return True
        question = self._question(sides, caller, action)
        finding = self._searcher.finding(question, goal, caller, action)
        if isinstance(finding, Shown):
            finding = self._moved(goal, finding, caller, action, question)
        if isinstance(finding, Shown):
            tally.reported.add((goal, caller))
            if question.caller is None:
                tally.shown[edit, goal] = len(changes)
            changes.append(self._change(goal, finding, action))
        elif finding:
            reason = f"it may be {'wider' if goal.looser == NEW else 'narrower'}: {finding}"
            self._undecided.setdefault((action.name, reason), []).extend(map(role_name, caller))
        return finding is not None

    def _askers(self, action: Action) -> list[_Asker]:
        """Each role, with the terms that it may set under each policy."""
        return [(each, [*map(possible_terms, self._sides(each, action))]) for each in self._singles if each]

    def _hand_over(self, caller: Caller, looser: int, others: list[_Asker], tally: _Tally) -> None:
        """The first role that asks for approval names the approvers. Where it stops asking, the next does."""
        if self._searcher.late():
            self._undecided.setdefault(
                (tally.action.name, "time ran out before every set of roles was tried"), []
            )
            return
        own = possible_terms(self._sides(caller, tally.action)[1 - looser])
        for other, offered in others:
            pairs = product(own, offered[looser])
            if other == caller or not any(_APPROVAL.intersection(relaxed(*pair, ())) for pair in pairs):
                continue
            sides = self._sides(caller + other, tally.action)
            edit = outline(*sides)
            for goal in self._searcher.open_goals(edit):
                if goal.looser == looser and goal.demand in _APPROVAL:
                    self._pursue(goal, caller + other, sides, edit, tally)

    def _callers(self, action: Action) -> Iterator[Caller]:
        """The sets of roles among which any change to `action` must show.

        Where a step needs no rule, a role that a policy does not judge is free alone, and adds nothing
        beside a role that has a rule. So if only one policy judges it, it is tried with each of those.
        """
        yield from self._singles
        for policy in self._policies if self._one_sided else ():
            tool, route = action.asked(policy, action.name)
            for other in filter(None, self._singles) if policy.needs_no_rule(route) else ():
                if any(tool in role.rules for _, role in policy.judged_roles([role_name(other[0])])):
                    yield from (caller + other for caller in self._one_sided if caller != other)

    def _sides(self, caller: Caller, action: Action) -> _Sides:
        old, new = self._policies
        return self._reader.side(old, caller, action), self._reader.side(new, caller, action)

    def _question(self, sides: _Sides, caller: Caller, action: Action) -> Question:
        tests = _reading_roles(sides)
        if not tests:
            return Question(sides)
        plain = not any(each.needs_no_rule(action.asked(each, action.name)[1]) for each in self._policies)
        named = sorted({text for test in tests for text in _texts(test)}) if plain and caller else []
        return Question(sides, caller, tuple((name, self._sides((name,), action)) for name in named))

    def _moved(
        self, goal: Goal, shown: Shown, caller: Caller, action: Action, question: Question
    ) -> Shown | str:
        """`shown`, which may have been found for another caller or tool, confirmed for these."""
        example, call = shown.example, shown.verdicts[NEW].decision.call
        tests = tests_in(*question.sides)
        if question.caller is None and not any(isinstance(test.role, Stranger) for test in tests):
            example = example._replace(roles=tuple(map(role_name, caller)))
        asked = action.asked(self._policies[NEW], example.name or action.name)
        if example.roles == shown.example.roles and asked == (call.tool, call.route) and not action.carried:
            return shown
        return self._searcher.confirmed(goal, action, [example]) or "the engine did not confirm the example"

    def _change(self, goal: Goal, shown: Shown, action: Action) -> Change:
        example, (old, new) = shown
        name = example.name or action.name
        reason = new.decision.reason
        if goal.demand:
            reason = (
                f"{goal.demand}: {described(old.terms, goal.demand)} -> {described(new.terms, goal.demand)}"
            )
        elif action.started:
            reason += ", if it is the root agent or a step of a workflow"
        elif is_reserved(name) and self._switched(name):
            state = "on" if prefix_of(name) in self._policies[NEW].tree.gates else "off"
            reason = f"the gate on `{prefix_of(name).removesuffix(':')}` is now {state}, and {reason}"
        elif name in CONTROL_TOOLS and not action.control:
            reason += ", if it is a tool of your own with this name"
        change = Change(
            kind="terms" if goal.demand else "outcome",
            roles=example.roles,
            attributes=example.attributes,
            tool=name,
            args=example.args,
            old=old.terms.mode.value,
            new=new.terms.mode.value,
            reason=reason,
            user_id=example.user_id,
            tenant=example.tenant,
            agent=example.agent,
            facts=example.facts,
            file=new.decision.file,
            line=new.decision.line,
        )
        return replace(change, through=new.decision.tool) if action.carried or action.control else change


def _reading_roles(sides: _Sides) -> list[Test]:
    return [test for test in tests_in(*sides) if "user.roles" in test.reads]


def _texts(test: Test) -> Iterator[str]:
    """The strings that a test spells out, each of which may be a role's name."""
    for node in x.walk(test.condition):
        constant = isinstance(node, x.Path) and node.root == "consts" and test.consts[node.fields[0]]
        value = node.value if isinstance(node, x.Literal) else constant
        yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str))
