"""Formulas, with what is already known worked out before Z3 sees it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import z3

# A Z3 expression, or the Python value that it is known to have.
Formula = Any
Text = Any
Language = Any

LAST_CHARACTER = 0x2FFFF
ANYTHING = z3.Full(z3.ReSort(z3.StringSort()))
NOTHING = z3.Empty(z3.ReSort(z3.StringSort()))


class Unmodelled(Exception):
    """Says what the solver cannot be told about."""


class Truth(NamedTuple):
    """Three-valued: it is unknown where neither holds."""

    true: Formula
    false: Formula

    def negated(self) -> Truth:
        return Truth(self.false, self.true)


def known(truth: bool | None) -> Truth:
    return Truth(truth is True, truth is False)


def given(usable: Formula, holds: Formula) -> Truth:
    return Truth(all_of(usable, holds), all_of(usable, negation(holds)))


def either(truths: Iterable[Truth]) -> Truth:
    parts = list(truths)
    return Truth(any_of(*(each.true for each in parts)), all_of(*(each.false for each in parts)))


def cases(truths: Iterable[Truth]) -> Truth:
    """For truths of which at most one is known at a time."""
    parts = list(truths)
    return Truth(any_of(*(each.true for each in parts)), any_of(*(each.false for each in parts)))


def all_of(*parts: Formula) -> Formula:
    return _junction(z3.Z3_mk_and, parts, decisive=False)


def any_of(*parts: Formula) -> Formula:
    return _junction(z3.Z3_mk_or, parts, decisive=True)


def negation(part: Formula) -> Formula:
    return not part if isinstance(part, bool) else z3.BoolRef(z3.Z3_mk_not(part.ctx_ref(), part.ast))


def implies(premise: Formula, result: Formula) -> Formula:
    return any_of(negation(premise), result)


def _junction(make: Any, parts: tuple[Formula, ...], *, decisive: bool) -> Formula:
    # `z3.And` spends ten times as long checking its arguments as this does in all.
    if any(part is decisive for part in parts):
        return decisive
    rest = [part for part in parts if not isinstance(part, bool)]
    if len(rest) < 2:
        return rest[0] if rest else not decisive
    return z3.BoolRef(make(rest[0].ctx_ref(), len(rest), (z3.Ast * len(rest))(*(part.ast for part in rest))))


def real(number: float | Decimal) -> Any:
    """Keeps the order of any two numbers. A float is taken as written wherever that does so."""
    written = isinstance(number, float) and abs(number) < 2**53
    return z3.RealVal(str(Fraction(repr(number) if written else number)))


def string(text: Text) -> Any:
    return _string(text) if isinstance(text, str) else text


@lru_cache(maxsize=4096)
def _string(text: str) -> Any:
    if text and ord(max(text)) >= LAST_CHARACTER:
        raise Unmodelled(f"the solver has no character U+{ord(max(text)):X}")
    return z3.StringVal(text.replace("\\", "\\u{5c}"))


def text_in(model: Any, text: Text) -> str:
    value = model.eval(string(text), model_completion=True)
    if not z3.is_string_value(value):
        return ""
    length = z3.Z3_get_string_length(value.ctx_ref(), value.ast)
    codes = (ctypes.c_uint * length)()
    z3.Z3_get_string_contents(value.ctx_ref(), value.ast, length, codes)
    return "".join(map(chr, codes))


def holds_in(model: Any, formula: Formula) -> bool:
    return formula if isinstance(formula, bool) else z3.is_true(model.eval(formula, model_completion=True))


def exactly(text: str) -> Language:
    return z3.Re(string(text))


def characters(first: int, last: int) -> Language:
    return z3.Range(z3.StringVal(f"\\u{{{first:x}}}"), z3.StringVal(f"\\u{{{last:x}}}"))


def sequence(*parts: Language) -> Language:
    return z3.Concat(*parts) if len(parts) > 1 else parts[0] if parts else exactly("")


def union(*parts: Language) -> Language:
    return z3.Union(*parts) if parts else NOTHING
