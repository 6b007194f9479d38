import random

import pytest
import z3

from hexgate.analysis.diff.logic import Unmodelled, string
from hexgate.analysis.diff.regex import occurring
from hexgate.policy.engine.patterns import compile_pattern

PIECES = r"""
a b k é - . ^ $ | ( ) { } * + ? *? {2} {1,} {0} {0,2} {,2} (a|b) (^|-) (a|$)
(?i) (?s) (?m) (?i: (?: (?-i) (?P<n> \b \d \W \s \. \n \z \A \x41 \x{e9}
[ab] [^a] [a-k] []a] [^]] [[:upper:]] [\w-] [à-ü]
""".split()  # noqa: SIM905
LETTERS = "aabbAkK\u212a1 -.\n{}2,]éü中"


def test_a_translated_pattern_accepts_just_what_re2_accepts():
    rng, compared = random.Random(0), 0
    while compared < 250:
        pattern = "".join(rng.choices(PIECES, k=rng.randint(1, 5)))
        try:
            matches, language = compile_pattern(pattern), occurring(pattern)
        except (ValueError, Unmodelled):
            continue
        compared += 1
        for text in ("".join(rng.choices(LETTERS, k=rng.randint(0, 4))) for _ in range(12)):
            solver = z3.SimpleSolver()
            solver.add(z3.InRe(string(text), language))
            assert (solver.check() == z3.sat) == matches(text), (pattern, text)


@pytest.mark.parametrize("pattern", [r"\pL", r"\Qa.\E", r"\101", r"a\B", "(?i)é", "(^a)+", r"^\ba"])
def test_what_cannot_be_translated_exactly_is_refused(pattern):
    with pytest.raises(Unmodelled):
        occurring(pattern)
