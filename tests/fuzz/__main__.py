"""Fuzzes one parser with atheris. Options after the target's name go to libFuzzer.

python -m tests.fuzz policy -max_total_time=60
"""

import re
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
# The seeds' own words let a mutation move a whole key or name, which random bytes rarely spell.
words = {word for seed in SEEDS[target] for word in re.findall(rb"[a-z_.]{2,24}(?:: |\()?", seed)}
dictionary = corpus.with_suffix(".dict")
dictionary.write_bytes(b"".join(b'"%s"\n' % word for word in sorted(words)))
options = ["-timeout=10", f"-artifact_prefix={corpus}/", f"-dict={dictionary}", *sys.argv[2:]]
atheris.Setup([sys.argv[0], *options, str(corpus)], target)
atheris.Fuzz()
