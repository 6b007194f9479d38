"""Fuzzes one parser with atheris. Options after the target's name go to libFuzzer.

python -m tests.fuzz policy -max_total_time=60
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["hexgate"]):
    from tests.fuzz.targets import SEEDS

targets = {target.__name__: target for target in SEEDS}
if len(sys.argv) < 2 or sys.argv[1] not in targets:
    sys.exit(f"name a target: {', '.join(targets)}")
target = targets[sys.argv[1]]
corpus = Path(tempfile.mkdtemp(prefix="hexgate-fuzz-"))
for number, seed in enumerate(SEEDS[target]):
    (corpus / str(number)).write_bytes(seed)
atheris.Setup([sys.argv[0], "-timeout=10", f"-artifact_prefix={corpus}/", *sys.argv[2:], str(corpus)], target)
atheris.Fuzz()
