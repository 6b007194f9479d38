"""Generated pairs of policies, against the real engine."""

import random

import pytest

from hexgate.analysis.diff import diff_policies
from hexgate.policy.tree import STRICTNESS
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
