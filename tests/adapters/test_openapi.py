"""What an HTTP server receives is what the rule saw."""

import pytest
from google.adk.tools.openapi_tool.common.common import ApiParameter

from hexgate.testing import call
from tests.adapters.parts import ALLOW_ALL, constrained, openapi_operation, openapi_toolset
from tests.support.agents import runner_for, scripted, turn

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}


async def send(server, policy, *calls):
    steps = [call("act", **args) for args in calls]
    await turn(runner_for(scripted("root", *steps, tools=[server.toolset]), policy))


def body(**properties):
    return {"content": {"application/json": {"schema": {"type": "object", "properties": properties}}}}


async def test_a_null_that_is_not_sent_is_judged_as_the_default():
    policy = constrained("act", 'args.env == null or args.env != "prod"')

    with openapi_toolset(env=TEXT | {"default": "prod"}) as server:
        await send(server, policy, {"env": None}, {"env": "dev"})

    assert server.paths == ["/act?env=dev"]


async def test_an_empty_list_that_is_not_sent_is_judged_as_the_default():
    policy = constrained("act", 'every(args.envs, . != "prod")')

    with openapi_toolset(envs=TEXTS | {"default": ["prod"]}) as server:
        await send(server, policy, {"envs": []}, {"envs": ["a,b", "dev"]})

    assert server.paths == ["/act?envs=a%2Cb&envs=dev"]


@pytest.mark.parametrize(
    ("declared", "separator"),
    [
        ({"in": "path"}, ","),
        ({"in": "header"}, ","),
        ({"in": "query", "explode": False}, ","),
        ({"in": "query", "style": "pipeDelimited"}, "|"),
        ({"in": "query", "style": "spaceDelimited"}, " "),
    ],
)
async def test_one_item_of_a_joined_list_does_not_become_two(declared, separator):
    if declared["in"] == "query" and "style" not in ApiParameter.model_fields:
        pytest.skip("this ADK does not join a list in a query")
    path = "/act/{to}" if declared["in"] == "path" else "/act"
    policy = constrained("act", 'every(args.to, endswith(., "@ours"))')

    with openapi_operation(path, parameters=[{"name": "to", "schema": TEXTS, **declared}]) as server:
        await send(server, policy, {"to": [f"eve@theirs{separator}a@ours"]}, {"to": ["a@ours", "b@ours"]})

    assert len(server.paths) == 1 and "theirs" not in server.paths[0]


async def test_an_object_in_place_of_text_adds_no_query_parameter():
    with openapi_toolset(name=TEXT) as server:
        await send(server, ALLOW_ALL, {"name": {"force": "true"}}, {"name": "a"})

    assert server.paths == ["/act?name=a"]


@pytest.mark.parametrize(
    ("schema", "others"),
    [({"type": "object", "properties": {"state": TEXT}}, {}), ({"type": "object"}, {"owner": TEXT})],
)
async def test_a_key_that_adk_would_drop_from_a_query_satisfies_no_rule(schema, others):
    policy = constrained("act", 'args.where.state == "open" or args.where.owner == "ana"')

    with openapi_toolset(where=schema, **others) as server:
        await send(server, policy, {"where": {"owner": "ana"}}, {"where": {"state": "open"}})

    assert len(server.paths) == 1 and "open" in server.paths[0]


async def test_a_cookie_does_not_bring_another_with_it():
    with openapi_operation(parameters=[{"name": "env", "in": "cookie", "schema": TEXT}]) as server:
        await send(server, constrained("act", 'args.env != "prod"'), {"env": "prod; a=b"}, {"env": "dev"})

    assert len(server.paths) == 1


async def test_a_path_value_stays_in_its_segment():
    with openapi_operation("/act/{id}", parameters=[{"name": "id", "in": "path", "schema": TEXT}]) as server:
        await send(server, ALLOW_ALL, *({"id": each} for each in ("", [], None, "..", "a/../b", "a/b?c#d")))

    assert server.paths == ["/act/a%2Fb%3Fc%23d"]


async def test_a_patch_does_not_reset_the_fields_that_it_leaves_out():
    with openapi_operation(
        method="patch", requestBody=body(name=TEXT, role=TEXT | {"default": "guest"})
    ) as server:
        await send(server, ALLOW_ALL, {"name": "Ana"})
        await send(server, constrained("act", 'args.role == "guest"'), {"name": "Bo"})

    assert server.bodies == [{"name": "Ana"}]


async def test_a_name_that_is_in_the_path_and_in_the_body_is_two_arguments():
    parameters = [{"name": "userId", "in": "path", "schema": TEXT}]
    policy = constrained("act", "args.user_id == user.id and args.user_id_0 == user.id")

    with openapi_operation("/act/{userId}", parameters=parameters, requestBody=body(userId=TEXT)) as server:
        await send(
            server, policy, *({"user_id": "ana", "user_id_0": each, "userId": "bo"} for each in ("bo", "ana"))
        )

    assert (server.paths, server.bodies) == (["/act/ana"], [{"userId": "ana"}])
