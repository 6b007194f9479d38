"""From what a model sent to what a tool will really receive."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from google.adk.features import FeatureName, is_feature_enabled
from google.adk.tools import AgentTool, BaseTool, FunctionTool
from google.genai import types
from pydantic import BaseModel, ValidationError

from hexgate.adapters.google import private, rest, routes
from hexgate.enforcer.attempts import Translation
from hexgate.runtime import UsageError
from hexgate.runtime.plain import has_plain_form, plain

Translator = Callable[[Mapping[str, Any]], Translation]

_AS_SENT: dict[object, type] = {each: each for each in (str, int, float, bool)} | {
    each.__name__: each for each in (str, int, float, bool)
}
_OPEN_SCHEMA = ("anyOf", "oneOf", "allOf", "$ref", "patternProperties", "additionalProperties")
# The provider defines these for computer use, and the tool reads them though its function does not.
_COMPUTER_USE = ("safety_decision", "start_x", "start_y", "end_x", "end_y")


def translator(tool: BaseTool) -> Translator:
    if isinstance(tool, FunctionTool):
        return _for_function(tool)
    if isinstance(tool, AgentTool) and not _is_customised(tool):
        return partial(for_agent, tool.agent)
    if isinstance(tool, private.NodeTool):
        return partial(_for_node, tool)
    properties = parameters_schema(tool).get("properties") or {}
    if operation := private.rest_operation(tool):
        unset = rest.unset(*operation)
        properties = {name: each for name, each in properties.items() if name not in unset}
        return lambda args: _for_schema(properties, rest.as_requested(operation[1], args))
    return partial(_for_schema, properties)


def as_sent(args: Mapping[str, Any]) -> Translation:
    return Translation(plain(args), dict(args))


def parameters_schema(tool: BaseTool) -> dict[str, Any]:
    """The JSON Schema of the arguments that the tool declares to the model."""
    declared = private.declaration(tool)
    if declared is not None and isinstance(declared.parameters_json_schema, dict):
        return declared.parameters_json_schema
    if declared is not None and declared.parameters is not None:
        return declared.parameters.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    return {}


def drop_undeclared(tool: BaseTool, args: dict[str, Any]) -> None:
    """Remove what the model made up for a tool whose signature cannot be seen, such as one on an MCP server.

    The server would ignore it, after it had satisfied a rule. What a callback adds later is the application's own.
    """
    if type(tool).run_async is FunctionTool.run_async or isinstance(tool, private.NodeTool):
        return
    if isinstance(tool, AgentTool) and not _is_customised(tool):
        return
    schema = parameters_schema(tool)
    known = set(schema.get("properties") or ())
    if isinstance(tool, FunctionTool) and (parameters := private.parameters(tool)) is not None:
        known.update(each.name for each in parameters)
        known.update(_COMPUTER_USE if isinstance(tool, private.ComputerUseTool) else ())
    elif "properties" not in schema or any(schema.get(key, False) is not False for key in _OPEN_SCHEMA):
        return
    for name in args.keys() - known:
        del args[name]


def for_agent(agent: Any, args: Mapping[str, Any]) -> Translation:
    schema = private.agent_input_schema(agent)
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        # With no `request`, ADK gives the agent all of the arguments as its request.
        if "request" in args:
            return as_sent({"request": args["request"]})
        return as_sent({"request": json.dumps(dict(args), ensure_ascii=False, sort_keys=True)})
    declared = _fields(schema)
    passed = {
        name: value for name, value in args.items() if name in declared or name not in routes.REACH_ARGUMENTS
    }
    return Translation(_validated(schema.model_validate, passed), passed)


def for_task(agent: Any, made: Mapping[str, Any]) -> Translation:
    """ADK shows a task agent the whole call as it was `made`, so nothing in it can be left out of the judgement."""
    schema = private.agent_input_schema(agent)
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        whole = {"request": json.dumps(dict(made), ensure_ascii=False, sort_keys=True)}
        return as_sent(made if made.keys() == {"request"} else whole)
    if posing := [name for name in routes.REACH_ARGUMENTS if name in made and name not in _fields(schema)]:
        raise UsageError(f"`{posing[0]}` is not an argument of {agent.name}")
    return Translation(_validated(partial(schema.model_validate, extra="allow"), dict(made)), dict(made))


def _fields(schema: type[BaseModel]) -> set[str | None]:
    return schema.model_fields.keys() | {field.alias for field in schema.model_fields.values()}


def _is_customised(tool: AgentTool) -> bool:
    return not type(tool).run_async.__module__.startswith("google.adk.")


def _fresh(value: Any) -> Any:
    """A copy to validate where ADK will validate the original, as a validator may change its input in place."""
    if type(value) is dict:
        return {key: _fresh(item) for key, item in value.items()}
    return [_fresh(item) for item in value] if type(value) is list else value


def _validated(validate: Callable[[Any], Any], value: Any) -> Any:
    try:
        return plain(validate(_fresh(value)))
    except ValidationError as error:
        # Pydantic's own message quotes the values, which may be secret.
        faults = (f"{'.'.join(map(str, each['loc']))[:80]}: {each['type']}" for each in error.errors()[:5])
        raise UsageError("; ".join(faults)) from None


def _for_function(tool: FunctionTool) -> Translator:
    parameters = private.parameters(tool)
    if parameters is None:
        return as_sent
    # ADK drops what a function does not name, but a subclass may read it or hand it on.
    subclassed = type(tool).run_async is not FunctionTool.run_async
    exact = {
        each.name: _AS_SENT.get(each.annotation) if isinstance(each.annotation, type | str) else None
        for each in parameters
    }
    # A client or a lock that the application has bound is nothing that a rule or an approver can read.
    defaults = {each.name: each.default for each in parameters if has_plain_form(each.default)}

    def translate(args: Mapping[str, Any]) -> Translation:
        passed = {name: value for name, value in args.items() if name in exact or subclassed}
        for name, value in passed.items():
            # A value that is exactly of its parameter's simple type is one that ADK leaves alone.
            if type(value) is not exact.get(name):
                # A subclass expects what the model sent, and validators must not be applied to their own result.
                raw = subclassed or is_feature_enabled(FeatureName.FUNCTION_TOOL_ARG_VALIDATION)
                coerced = private.coerced(tool, _fresh(passed) if raw else passed)
                return Translation(plain(defaults | coerced), passed if raw else private.Coerced(coerced))
        return Translation(plain(defaults | passed), passed if subclassed else private.Coerced(passed))

    def translate_its_own_way(args: Mapping[str, Any]) -> Translation:
        coerced = private.coerced(tool, _fresh(dict(args)))
        received = {name: value for name, value in coerced.items() if name in exact or subclassed}
        return Translation(plain(defaults | received), dict(args))

    return translate_its_own_way if private.coerces_its_own_way(tool) else translate


def _for_node(tool: private.NodeTool, args: Mapping[str, Any]) -> Translation:
    schema = tool.node.input_schema
    fields = (
        schema is None or isinstance(schema, dict | types.Schema) or hasattr(schema, "__pydantic_fields__")
    )
    validate = partial(private.input_as_tool, tool.node)
    if not fields and "request" in args:
        return Translation({"request": _validated(validate, args["request"])}, dict(args))
    judged = _validated(validate, dict(args))
    return Translation(judged if isinstance(judged, dict) else {"request": judged}, dict(args))


def _for_schema(properties: Mapping[str, Any], args: Mapping[str, Any]) -> Translation:
    defaults = {
        name: each["default"]
        for name, each in properties.items()
        if isinstance(each, dict) and "default" in each
    }
    # A declared default is sent, so the value judged is the value used even if the server's own differs.
    sent = {name: plain(value) for name, value in defaults.items() if value is not None}
    return Translation(plain({**defaults, **args}), {**sent, **args})
