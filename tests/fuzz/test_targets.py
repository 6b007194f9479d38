"""Keeps the fuzz targets working where atheris is not installed."""

import json

import pytest

from tests.fuzz.targets import FORGED, SEEDS

each_target = pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)


@each_target
def test_a_target_accepts_each_of_its_seeds_but_the_forged_one(target):
    assert [seed for seed in SEEDS[target] if not target(seed)] in ([], [json.dumps(FORGED).encode()])


@each_target
def test_a_target_refuses_a_seed_with_a_stray_byte(target):
    seed = SEEDS[target][0]
    assert not any(target(seed[:at] + b"\0" + seed[at:]) for at in range(0, len(seed), 3))
