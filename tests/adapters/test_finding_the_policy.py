from pathlib import Path

import pytest

from hexgate import PolicyError
from hexgate.testing import call
from tests.adapters.parts import allowing
from tests.support.agents import runner_for, scripted, turn


@pytest.fixture
def root(act):
    return scripted("ops", call("act"), tools=[act])


@pytest.mark.parametrize("first", range(4))
async def test_the_first_place_that_has_a_policy_wins(root, done, monkeypatch, first):
    places = [Path("given.yaml"), Path("named.yaml"), Path("policies/ops.yaml"), Path("policy.yaml")]
    Path("policies").mkdir()
    for place in places[first:]:
        place.write_text(allowing("act") if place is places[first] else "")
    if first <= 1:
        monkeypatch.setenv("HEXGATE_LOCAL_POLICY", "named.yaml")
    monkeypatch.setenv("HEXGATE_API_KEY", "unused-without-a-url")

    await turn(runner_for(root, places[0] if first == 0 else None))

    assert done == ["act"]


def test_no_policy_is_an_error_that_says_how_to_make_one(root):
    with pytest.raises(PolicyError, match="hexgate init"):
        runner_for(root, None)


def test_a_named_policy_that_is_missing_does_not_fall_back(root, monkeypatch):
    Path("policy.yaml").write_text(allowing("act"))
    monkeypatch.setenv("HEXGATE_LOCAL_POLICY", "typo.yaml")

    with pytest.raises(PolicyError, match=r"typo\.yaml"):
        runner_for(root, None)


@pytest.mark.parametrize("name", ["policies/ops", "policy"])
async def test_a_policy_saved_as_yml_is_named_and_never_passed_over(root, done, name):
    Path("policies").mkdir()
    if name != "policy":
        Path("policy.yaml").write_text(allowing("act"))
    (own := Path(f"{name}.yml")).write_text("")

    with pytest.raises(PolicyError, match=f"rename `{own.name}` to `{own.stem}.yaml`"):
        runner_for(root, None)
    own.rename(f"{name}.yaml")
    await turn(runner_for(root, None))

    assert done == []


def test_naming_the_folder_of_whole_policies_says_to_name_the_file(root):
    Path("policies").mkdir()
    Path("policies/ops.yaml").write_text("roles: {viewer: {}}")

    with pytest.raises(PolicyError, match="name it and not its folder"):
        runner_for(root, Path("policies"))


async def test_an_edit_applies_from_the_next_run(act, done):
    def revoke(request):
        Path("policy.yaml").write_text("")
        return call("act")

    Path("policy.yaml").write_text(allowing("act"))
    runner = runner_for(scripted("ops", revoke, tools=[act]), None)

    await turn(runner)
    await turn(runner)

    assert done == ["act"]


async def test_a_broken_edit_keeps_the_last_good_policy_and_logs_why(root, done, caplog):
    Path("policy.yaml").write_text(allowing("act"))
    runner = runner_for(root, None)
    Path("policy.yaml").write_text("tools: {act: {mode: dney}}")

    await turn(runner)

    assert done == ["act"]
    assert "dney" in caplog.text
