"""How `lookups` and `prices` are written."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from typing import Any

from hexgate.policy.document import Scalar
from hexgate.policy.engine import expressions as x
from hexgate.policy.engine.facts import LOOKUP
from hexgate.policy.engine.tree import Lookup, Price
from hexgate.policy.faults import Faults, quoted
from hexgate.policy.load import shapes as s
from hexgate.policy.load.grammar import parse_function_call

MAX_LOOKUPS = 200
# The rest differs between roles, or is known only inside the transaction, which waits for no lookup.
_INPUT_ROOTS = ("args", "ctx", "user", "tool", "agent", LOOKUP, x.ELEMENT)


def _lookup(node: Scalar, faults: Faults) -> Any:
    try:
        function, arguments = parse_function_call(node.text)
    except x.ExpressionError as error:
        faults.error(error.code, error.message, node.within(*error.at), error.help)
        return s.INVALID
    paths = [each for argument in arguments for each in x.walk(argument) if isinstance(each, x.Path)]
    for path in (path for path in paths if path.root not in _INPUT_ROOTS):
        help = "give it values from args, ctx, user, tool, agent or another lookup"
        faults.error("unknown-name", f"a lookup cannot read `{path}`", node.within(*path.at), help)
        return s.INVALID
    needs = tuple(dict.fromkeys(path.fields[0] for path in paths if path.root == LOOKUP))
    return Lookup(function, arguments, needs, node)


def _price(fields: s.Fields, faults: Faults) -> Price:
    given, made = (Decimal(str(fields[name])) for name in ("input", "output"))
    return Price(given, made, Decimal(str(fields.get("cached_input", given))))


LOOKUPS = s.MapOf(s.Built(s.Text("a call, such as order(args.order_id)", located=True), _lookup))
_PRICE = s.Record(
    "a price",
    {
        "input": (s.Number(maximum=10**6), "Dollars for a million input tokens."),
        "output": (s.Number(maximum=10**6), "Dollars for a million output tokens."),
        "cached_input": (s.Number(maximum=10**6), "The same for cached input. The default is `input`."),
    },
    required=("input", "output"),
)
PRICES = s.MapOf(s.Built(_PRICE, _price))


def merged(files: Sequence[s.Fields], block: str, faults: Faults) -> dict[str, Any]:
    """One block's entries from every file of a policy."""
    found: dict[str, Any] = {}
    for name, span, value in (entry for file in files for entry in file.get(block, ())):
        if name in found:
            faults.error("contradiction", f"two files define {quoted(name)}", span, "keep it in one file")
        found[name] = value
    return found


def build_lookups(files: Sequence[s.Fields], faults: Faults) -> dict[str, Lookup]:
    lookups: dict[str, Lookup] = merged(files, "lookups", faults)
    for number, (name, lookup) in enumerate(lookups.items()):
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            help = "use letters, digits and `_`"
            faults.error("bad-name", f"no rule could read a lookup named {quoted(name)}", lookup.span, help)
        if number == MAX_LOOKUPS:
            message = f"there are more than {MAX_LOOKUPS} lookups"
            faults.error("too-large", message, lookup.span, "let one function return several fields")
    try:
        TopologicalSorter({name: lookup.needs for name, lookup in lookups.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"lookups read each other in a circle: {quoted(' -> '.join(cycle))}"
        faults.error("cycle", message, lookups[cycle[0]].span, "give one of them an argument of the call")
    return lookups
