import json
import os
import subprocess
import sys

CANARY = "zebra-canary"
PLAIN = "ordinary-words"
POLICY = """\
version: 1
roles:
  operator:
    tools:
      login: {mode: allow, redact: [iban]}
      wipe: {mode: deny}
      pay: {mode: approval_required}
      fail: {mode: allow}
      hang: {mode: allow}
"""


def observe(*ways, **environment):
    """What `scenario.py` exported when it was set up and run in these ways."""
    command = [sys.executable, "-m", "tests.telemetry.scenario", *ways]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=180)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
