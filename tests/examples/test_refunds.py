import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "refunds_google.py"


def example(*arguments):
    return subprocess.run([sys.executable, EXAMPLE, *arguments], capture_output=True, text=True, timeout=120)


def test_the_budget_holds_and_the_printed_commands_finish_the_held_refund(cli):
    first = example()
    assert first.returncode == 0, first.stderr
    assert first.stdout.count("Refunded") == 2
    assert "of which 10.0 is left" in first.stdout and "[approval_required]" in first.stdout
    approve, resume = (line.split() for line in first.stdout.splitlines()[-2:])

    assert cli(*approve[1:]).returncode == 0
    assert example(*resume[2:]).stdout.splitlines() == [
        "  Refunded 899.00 on A-4.",
        "Agent: Finance approved it, and the refund is made.",
    ]
    again = example(*resume[2:])
    assert (again.returncode, again.stdout, "spent" in again.stderr) == (1, "", True)
