import subprocess
import sys
from pathlib import Path

from tests.support.webhook import Webhook

EXAMPLE = Path(__file__).parents[2] / "examples" / "refunds_google.py"


def test_a_held_refund_goes_through_a_notice_and_two_approvers_to_the_agents_answer(cli, monkeypatch):
    with Webhook() as hook:
        monkeypatch.setenv("HEXGATE_NOTIFY", hook.url)
        example = subprocess.Popen([sys.executable, EXAMPLE], stdout=subprocess.PIPE, text=True)
        try:
            request = hook.next()["title"].split()[1]
            for person in ("dana", "femi"):
                assert (
                    cli("approvals", "approve", request, "--as", person, "--role", "finance").returncode == 0
                )
            output = example.communicate(timeout=60)[0]
        finally:
            example.kill()
        titles = [hook.next()["title"].split(maxsplit=2)[2] for _ in range(2)]

    assert titles == ["has an approval, and needs more", "was approved"]
    assert "of which 10.0 is left" in output and output.count("Refunded") == 3
    assert output.splitlines()[-2:] == [
        "  Refunded 899.00 on A-4.",
        "Agent: Finance approved it, and the refund is made.",
    ]
