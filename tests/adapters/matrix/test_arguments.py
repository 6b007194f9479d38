"""A rule binds what the function receives."""

import enum

import pytest
from google.adk.tools import FunctionTool
from pydantic import BaseModel

from tests.adapters.matrix.bench import (
    call,
    limited_guest,
    record,
    scale,
    scripted,
)


async def arguments(bench, constraint, *, bad, good, effect, tool=scale):
    """Guest sends `bad`, which must not run, then `good`, which must cause `effect`."""
    root = scripted("root", call("scale", **bad), tools=[tool])
    bench.wrap(root, tool="scale", guest=limited_guest(constraint))
    bench.denied(await bench.play("guest"))
    root.model.steps = [call("scale", **good)]
    bench.allowed(await bench.play("guest"), [effect])


async def test_args_over_limit(bench):
    await arguments(
        bench, "args.replicas <= 10", bad={"replicas": 11}, good={"replicas": 10.0}, effect="10@prod"
    )


async def test_args_number_as_string(bench):
    await arguments(
        bench, "args.replicas <= 10", bad={"replicas": "50"}, good={"replicas": 5}, effect="5@prod"
    )


async def test_args_omitted_unsafe_default(bench):
    good = {"replicas": 2, "env": "dev"}
    await arguments(bench, 'args.env != "prod"', bad={"replicas": 2}, good=good, effect="2@dev")


async def test_args_omitted_under_negation(bench):
    good = {"replicas": 2, "env": "dev"}
    await arguments(bench, 'not (args.env == "prod")', bad={"replicas": 2}, good=good, effect="2@dev")


async def test_args_omitted_safe_default(bench):
    def scale(job: str, env: str = "dev") -> str:
        return record(job, env)

    await arguments(bench, 'args.env == "dev"', bad={"env": "prod"}, good={}, effect="dev", tool=scale)


async def test_args_extra_one_is_dropped(bench):
    rule = "args.replicas <= 10 or args.dry_run == true"  # scale() has no dry_run
    bad = {"replicas": 50, "dry_run": True}
    await arguments(bench, rule, bad=bad, good={"replicas": 5}, effect="5@prod")


class Rollout(BaseModel):
    force: bool


async def test_args_pydantic_coercion(bench):
    def scale(job: str, plan: Rollout) -> str:
        return record(job, f"force={plan.force}")

    bad, good = {"plan": {"force": "yes"}}, {"plan": {"force": False}}
    await arguments(bench, "args.plan.force != true", bad=bad, good=good, effect="force=False", tool=scale)


class Tier(enum.Enum):
    DEV = 1
    PROD = 2


async def adk_coerces_enums():
    def kind(tier: Tier) -> type:
        return type(tier)

    return await FunctionTool(kind).run_async(args={"tier": 1}, tool_context=None) is Tier


async def test_args_enum_coercion(bench):
    if not await adk_coerces_enums():
        pytest.skip("this ADK passes enum values on as they are")

    def scale(job: str, tier: Tier) -> str:
        return record(job, str(tier))

    await arguments(
        bench, "args.tier != 2", bad={"tier": "2"}, good={"tier": 1}, effect="Tier.DEV", tool=scale
    )
