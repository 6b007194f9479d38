"""A first policy for an agent, which denies each of its tools, and the tests that say so."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from hexgate.analysis.schemas import Place
from hexgate.analysis.surface import Ability, Surface
from hexgate.analysis.writing import comment, expression, is_field, is_nameable, literal, scalar

_KINDS = {
    "agent_tool": "An agent, used as a tool. Its own tools have rules here too.",
    "node": "A node of the workflow.",
    "code": "Runs code that the model writes.",
    "built_in": "The provider runs this, so it is offered or withheld, and its arguments are not seen.",
}
_OPENING = """\
# What no rule allows is denied. To open a tool, set its mode to `allow` or `approval_required`.
# Then run `hexgate check` and `hexgate test`. To use an example below, remove its `# `.
version: 1
roles:
  # Callers with no role, or with one that is not listed here.
  default:"""
_EXAMPLES = """
  # A named role. A caller gets it through HexgateContext(user_roles=["operator"]).
  # operator:
  #   inherits: [default]
  #   tools:
  #     {sink}:
  #       mode: approval_required
  #       limits: [{{calls: 20, per: user, window: 1h}}]

# Prompt injection is detected and recorded, and blocks only where a rule says so. For example:
# forbid:
#   - tools: [{sink}]
#     when: integrity.flagged == true
#     reason: This session has read what looks like injected instructions.

# Detection can miss. A flow rule holds whatever the wording: once an untrusted tool has been read,
# a sink's arguments must come from the user or from a trusted tool. For example:
# flow:
#   untrusted: [{source}]
#   sinks:
#     {sink}: {{{args}otherwise: approval_required}}
"""


class Starter(NamedTuple):
    policy: str
    tests: str


def starter(surface: Surface) -> Starter:
    tools = [tool for tool in surface.ruled if is_nameable(tool.name)]
    lines = [comment(f"The policy for {surface.name}."), _OPENING, "    tools:" + " {}" * (not tools)]
    lines += [line for tool in tools for line in _rule(tool)]
    for each in surface.of("toolset"):
        lines.append(comment(f"The toolset {each.name} could not be listed, as {each.description}.", 6))
    for each in surface.ruled:
        lines += (
            [] if is_nameable(each.name) else [comment(f"No rule can name {each.name}, so it is denied.", 6)]
        )
    lines += [*_agents(surface), _examples(tools)]
    return Starter("\n".join(lines), "\n".join([*_tests(surface, tools), ""]))


def _rule(tool: Ability) -> Iterator[str]:
    place = Place.of(tool.schema)
    fields = {name: inner for name in place.fields if (inner := place.field(name))}
    summary = next(iter(tool.description.strip().splitlines()), "")
    signature = ", ".join(
        f"{name}: {' | '.join(sorted(each.kinds or ['any']))}" for name, each in fields.items()
    )
    notes = (
        _KINDS.get(tool.kind),
        summary * (tool.kind != "built_in"),
        signature and f"Arguments: {signature}",
    )
    yield from (comment(note, 6) for note in notes if note)
    yield f"      {scalar(tool.name)}:"
    yield "        mode: deny"
    tests = (_test(f"args.{name}", inner) for name, inner in fields.items() if is_field(name))
    if test := next(filter(None, tests), None):
        yield "        # constraints:"
        yield f"        #   - {expression(test)}"


def _test(name: str, place: Place) -> str | None:
    if place.choices and len(literal(place.choices)) < 80:
        return f"{name} in {literal(place.choices)}"
    kinds = place.kinds or frozenset()
    forms = {
        "number": "{} <= 10",
        "boolean": "{} == false",
        "string": "count({}) <= 200",
        "list": "count({}) <= 5",
    }
    return next((form.format(name) for kind, form in forms.items() if kind in kinds), None)


def _agents(surface: Surface) -> Iterator[str]:
    """Agents whose own code is not gated are denied. That takes the block, which then binds every agent."""
    others = {each.name: each for each in surface.of("agent", "opaque_agent") if each.name != surface.name}
    tools = {each.name for each in surface.ruled}
    if any(each.kind == "opaque_agent" and name not in tools for name, each in others.items()):
        yield "    agents:"
        for name, each in others.items():
            rule = (
                "{mode: allow}"
                if each.kind == "agent"
                else "{mode: deny}  # what its own code does is not gated"
            )
            yield f"      {scalar(name)}: {rule}"


def _examples(tools: list[Ability]) -> str:
    names = [scalar(tool.name) for tool in tools] or ["read_email", "send_email"]
    fields = Place.of(tools[-1].schema).fields if tools else ["to"]
    args = "".join(f"args: [{scalar(name)}], " for name in list(filter(is_field, fields))[:1])
    return _EXAMPLES.format(source=names[0], sink=names[-1], args=args)


def _tests(surface: Surface, tools: list[Ability]) -> Iterator[str]:
    yield comment(f"Cases for the policy of {surface.name}, which `hexgate test` runs. Change them with it.")
    yield "# A case may also have `name`, `user`, `attributes`, `facts` and `reason`."
    yield "version: 1"
    yield "cases:"
    for tool in tools:
        args = Place.of(tool.schema).sample_arguments()
        written = (f"{scalar(name)}: {_value(value)}" for name, value in args.items() if is_field(name))
        yield f"  - tool: {scalar(tool.name)}"
        yield "    roles: []"
        yield f"    args: {{{', '.join(written)}}}"
        yield "    expect: deny"
    yield "  - name: a tool with no rule is denied"
    yield "    tool: any_other_tool"
    yield "    expect: deny"


def _value(value: object) -> str:
    # JSON and YAML disagree on some spellings of a float, and on escapes inside a list or a mapping.
    if isinstance(value, str):
        return scalar(value.encode(errors="replace").decode())
    return (
        literal(value) if not value or isinstance(value, int) else "1" if isinstance(value, float) else "null"
    )
