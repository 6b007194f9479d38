"""From what a model sent to what a tool will really receive."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from google.adk.tools import AgentTool, BaseTool, FunctionTool
from google.genai import types
from pydantic import BaseModel

from hexgate.adapters.google import private
from hexgate.enforcer.attempts import Translation
from hexgate.runtime.plain import plain

Translator = Callable[[Mapping[str, Any]], Translation]

_AS_SENT: dict[object, type] = {each: each for each in (str, int, float, bool)} | {
    each.__name__: each for each in (str, int, float, bool)
}
_OPEN_SCHEMA = ("anyOf", "oneOf", "allOf", "$ref", "patternProperties", "additionalProperties")


def translator(tool: BaseTool) -> Translator:
    if isinstance(tool, FunctionTool):
        return _for_function(tool)
    if isinstance(tool, AgentTool):
        return partial(for_agent, tool.agent)
    if isinstance(tool, private.NodeTool):
        return partial(_for_node, tool)
    return partial(_for_schema, parameters_schema(tool).get("properties") or {})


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
    if isinstance(tool, FunctionTool | AgentTool | private.NodeTool):
        return
    schema = parameters_schema(tool)
    if schema.get("properties") and all(schema.get(key, False) is False for key in _OPEN_SCHEMA):
        for name in args.keys() - schema["properties"].keys():
            del args[name]


def for_agent(agent: Any, args: Mapping[str, Any]) -> Translation:
    schema = private.agent_input_schema(agent)
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return Translation(plain(schema.model_validate(args)), dict(args))
    return as_sent({"request": args["request"]} if "request" in args else args)


def _for_function(tool: FunctionTool) -> Translator:
    parameters = private.parameters(tool)
    if parameters is None:
        return as_sent
    # ADK drops what a function does not name, but a subclass may hand it to `**kwargs`.
    subclassed = type(tool).run_async is not FunctionTool.run_async
    keeps_extras = subclassed and any(each.kind is inspect.Parameter.VAR_KEYWORD for each in parameters)
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    exact = {
        each.name: _AS_SENT.get(each.annotation) if isinstance(each.annotation, type | str) else None
        for each in named
    }
    defaults = {each.name: each.default for each in named if each.default is not each.empty}

    def translate(args: Mapping[str, Any]) -> Translation:
        passed = {name: value for name, value in args.items() if name in exact or keeps_extras}
        for name, value in passed.items():
            # A value that is exactly of its parameter's simple type is one that ADK leaves alone.
            if type(value) is not exact.get(name):
                passed = private.coerced(tool, passed)
                break
        return Translation(plain(defaults | passed), passed)

    return translate


def _for_node(tool: private.NodeTool, args: Mapping[str, Any]) -> Translation:
    schema = tool.node.input_schema
    fields = (
        schema is None or isinstance(schema, dict | types.Schema) or hasattr(schema, "__pydantic_fields__")
    )
    if not fields and "request" in args:
        return Translation(
            {"request": plain(private.validated_input(tool.node, args["request"]))}, dict(args)
        )
    judged = plain(private.validated_input(tool.node, dict(args)))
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
