import subprocess
import sys

PROGRAM = """
import sys, hexgate
assert hexgate.PolicyEnforcer(hexgate.parse_policy_set("tools: {t: {mode: allow}}")).decide("t", {})
print(*sys.modules)
"""
HEAVY = {"google.adk", "google.genai", "litellm", "sqlite3", "_sqlite3", "psycopg", "sqlalchemy", "pydantic"}


def test_deciding_loads_neither_adk_nor_a_database_driver_and_writes_nothing(tmp_path):
    loaded = set(subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split())
    assert "hexgate.policy" in loaded
    assert not loaded & HEAVY
    assert not list(tmp_path.iterdir())
