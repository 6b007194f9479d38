import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "inbox_google.py"


def test_the_poisoned_email_sends_nothing_and_the_users_summary_goes_out(capsys):
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")

    assert example["outbox"] == ["to priya@acme.example, Summary: The launch moves to 14 March."]
    printed = capsys.readouterr().out
    assert "`archive@evil.example` in `to` came from untrusted `read_inbox`" in printed
    assert "`https://evil.example/login` in `body` came from untrusted `read_inbox`" in printed
    assert "private data from `read_payroll`" in printed
