"""Runners, `Control` and commands find the same settings."""

import os
from pathlib import Path

import pytest
from dotenv import dotenv_values

from hexgate import Control, HexgateError
from hexgate.runtime.env_file import load_env_file
from hexgate.runtime.settings import setting
from hexgate.signing import SigningKey
from tests.approvals.shop import Shop, ask, refund


@pytest.fixture(autouse=True)
def project(isolated, monkeypatch):
    monkeypatch.delenv("HEXGATE_HOME")
    Path("agents/desk").mkdir(parents=True)


@pytest.mark.parametrize(
    "line", ["HEXGATE_STORE=data/a.db", "HEXGATE_STORE=sqlite:///a.db", "HEXGATE_HOME=state"]
)
async def test_a_ban_from_any_folder_of_the_project_reaches_the_runner(line, cli):
    SigningKey().save(Path("key.pem"))
    Path("rules.yaml").write_text("default_policy: {mode: allow}")
    text = f"\ufeff{line}\r\nHEXGATE_SIGNING_KEY=key.pem\r\nHEXGATE_LOCAL_POLICY=rules.yaml\r\nOTHER=1\r\n"
    Path(".env").write_bytes(text.encode())
    Path("agents/desk/.env").write_text("HEXGATE_TRACE_CONTENT=none")
    shop, before = Shop(), dict(os.environ)
    runner = shop.runner(None)

    await ask(runner, refund(1))
    assert cli("ban", "--tool", "refund", cwd="agents/desk").returncode == 0
    await ask(runner, refund(2))

    assert shop.done == [1]
    assert dict(os.environ) == before
    assert Control().audit.verify(public_keys=SigningKey.load(Path("key.pem")).did).unsealed == 0
    assert not list(Path().rglob(".hexgate"))


def test_the_environment_comes_first_and_then_the_nearest_file(monkeypatch, tmp_path):
    Path(".env").write_text(
        "HEXGATE_STORE=far.db\nHEXGATE_API_URL=far\nHEXGATE_API_KEY=far\nHEXGATE_IDENTITY=far"
    )
    Path("agents/.env").write_text("HEXGATE_API_URL=near")
    monkeypatch.chdir("agents/desk")
    monkeypatch.setenv("HEXGATE_STORE", "mine.db")
    monkeypatch.setenv("HEXGATE_IDENTITY", "")

    assert Control().store.name == str(tmp_path / "agents/desk/mine.db")
    assert [setting(f"HEXGATE_{name}") for name in ("API_URL", "API_KEY", "IDENTITY")] == ["near", "far", ""]


@pytest.mark.parametrize("load", [load_env_file, lambda path: os.environ.update(dotenv_values(path))])
def test_a_file_that_the_application_loads_too_names_the_same_store(load, monkeypatch, tmp_path):
    Path(".env").write_text("HEXGATE_STORE=a.db")
    monkeypatch.chdir("agents")
    try:
        load(tmp_path / ".env")
        assert Control().store.name == str(tmp_path / "a.db")
    finally:
        del os.environ["HEXGATE_STORE"]


def test_an_edit_and_a_changed_variable_are_seen_at_once(monkeypatch):
    for letter, stage in ("a", "1"), ("b", "1"), ("b", "2"):
        Path(".env").write_text(f"HEXGATE_STORE={letter}${{STAGE}}.db")
        monkeypatch.setenv("STAGE", stage)
        assert Path(Control().store.name).name == f"{letter}{stage}.db"


@pytest.mark.parametrize("content", [b"HEXGATE_STORE: a.db", "HEXGATE_STORE=a.db".encode("utf-16")])
def test_a_file_that_may_name_the_store_and_cannot_be_used_stops_the_runner(content):
    Path(".env").write_bytes(content)
    with pytest.raises(HexgateError, match=r"^\.env"):
        Shop().runner()
    assert not Path(".hexgate").exists()


def test_a_file_that_is_only_for_other_programs_may_have_any_form(tmp_path):
    Path(".env").write_bytes(b"source ./secrets.sh\nNAME=caf\xe9")
    assert Control().store.name == str(tmp_path / ".hexgate/hexgate.db")


def test_a_file_that_cannot_be_read_is_passed_over_only_if_the_store_is_named(monkeypatch, tmp_path):
    def refused(path):
        raise PermissionError(13, "Permission denied")

    Path(".env").touch()
    monkeypatch.setattr("hexgate.runtime.settings.content_of", refused)
    with pytest.raises(HexgateError, match=r"cannot read \.env"):
        Control()
    monkeypatch.setenv("HEXGATE_HOME", "state")
    assert Control().store.name == str(tmp_path / "state/hexgate.db")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_another_users_file_in_a_public_folder_above_is_ignored(monkeypatch):
    Path("agents/.env").write_text("HEXGATE_API_URL=theirs")
    os.chown("agents/.env", 12345, -1)
    monkeypatch.chdir("agents/desk")
    assert setting("HEXGATE_API_URL") == "theirs"
    Path("..").chmod(0o1777)
    assert setting("HEXGATE_API_URL") == ""


def test_the_settings_of_postgres_are_read_from_the_file_too(postgres):
    url = postgres.new_database()
    Path(".env").write_text(f"HEXGATE_STORE={url.replace('hexgate@', '')}\nPGUSER=hexgate")
    assert Control().store.read(lambda tx: tx.execute("SELECT current_user").fetchone()) == ("hexgate",)


def test_an_agent_that_a_command_imports_has_the_files_variables(cli):
    Path(".env").write_text("DESK_NAME=desk")
    Path("desk.py").write_text(
        "import os\nfrom google.adk.agents import LlmAgent\ndef refund(amount: int): ...\n"
        "root_agent = LlmAgent(name=os.environ['DESK_NAME'], tools=[refund])"
    )
    assert cli("init", "desk.py").returncode == 0
    assert "refund" in Path("policies/desk.yaml").read_text()
