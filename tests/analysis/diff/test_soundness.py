"""Generated pairs of policies, against the real engine."""

import random
from itertools import product

import pytest

from hexgate.analysis.diff import diff_policies
from hexgate.analysis.diff.names import unlisted_names
from hexgate.policy.engine.patterns import glob_matches
from hexgate.policy.engine.tree import STRICTNESS
from tests.analysis.diff.generated import attempt, condition_pair, policy_pair

PAIRS, CALLS = 40, 600


@pytest.mark.parametrize("generate", [policy_pair, condition_pair])
def test_no_call_contradicts_a_proof_that_nothing_widened_or_narrowed(generate):
    proofs = examples = 0
    for seed in range(PAIRS):
        rng = random.Random(seed)
        old, new = generate(rng)
        found = diff_policies(old, new, seconds=1)
        if found.undecided:
            continue
        proofs += (not found.widened) + (not found.narrowed)
        examples += bool(found.widened) + bool(found.narrowed)
        for call in (attempt(rng) for _ in range(CALLS)):
            before, after = (STRICTNESS[each.evaluate(call(each)).outcome] for each in (old, new))
            assert found.widened or after >= before, (seed, call(new))
            assert found.narrowed or after <= before, (seed, call(new))

    assert min(proofs, examples) >= PAIRS // 3


def test_every_short_name_falls_into_a_class_of_unlisted_names():
    names = ["".join(each) for size in range(1, 6) for each in product("abc", repeat=size)]
    for seed in range(60):
        rng = random.Random(seed)
        globs = ["".join(rng.sample(["a", "b", "a", "?", "*", "*"], 4)) for _ in range(5)]
        groups = list({tuple(globs[:2]), *zip(globs[2:])})
        listed = frozenset(rng.sample(names[:12], 4))

        def fits(name, groups=groups):
            return frozenset(group for group in groups if any(glob_matches(glob, name) for glob in group))

        classes, complete = unlisted_names(groups, listed)

        assert complete
        assert all(fits(each.sample) == each.fits and each.sample not in listed for each in classes)
        assert {fits(name) for name in names if name not in listed} <= {each.fits for each in classes}
