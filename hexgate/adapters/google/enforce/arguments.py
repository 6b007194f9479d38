"""From what a model sent to what a tool will really receive."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from google.adk.features import FeatureName, is_feature_enabled
from google.adk.tools import AgentTool, BaseTool, FunctionTool
from google.genai import types
from pydantic import BaseModel, ValidationError

from hexgate.adapters.google.enforce import adk_internals, openapi, wrappers
from hexgate.gate.action import Arguments, Translator, as_sent
from hexgate.policy.engine.routing import REACH_ARGUMENTS
from hexgate.runtime import UsageError
from hexgate.runtime.plain import copied, has_plain_form, plain

_AS_SENT: dict[object, type] = {each: each for each in (str, int, float, bool)} | {
    each.__name__: each for each in (str, int, float, bool)
}
_OPEN_SCHEMA = ("anyOf", "oneOf", "allOf", "$ref", "patternProperties", "additionalProperties")
# The provider defines these for computer use, and the tool reads them though its function does not.
_COMPUTER_USE = ("safety_decision", "start_x", "start_y", "end_x", "end_y")


def translator(tool: BaseTool) -> Translator:
    if isinstance(tool, FunctionTool):
        return _for_function(tool)
    if isinstance(tool, AgentTool) and not is_customised(tool):
        return partial(for_agent, tool.agent)
    if isinstance(tool, adk_internals.NodeTool):
        return partial(_for_node, tool)
    schema = parameters_schema(tool)
    properties, required = schema.get("properties") or {}, schema.get("required") or ()
    if operation := adk_internals.rest_operation(tool):
        unset = openapi.unset(*operation)
        properties = {name: each for name, each in properties.items() if name not in unset}
        return lambda args: _for_schema(properties, required, openapi.as_requested(operation[1], args))
    return partial(_for_schema, properties, required)


def parameters_schema(tool: BaseTool) -> dict[str, Any]:
    """The JSON Schema of the arguments that the tool declares to the model."""
    declared = adk_internals.declaration(tool)
    if declared is not None and isinstance(declared.parameters_json_schema, dict):
        return declared.parameters_json_schema
    if declared is not None and declared.parameters is not None:
        return declared.parameters.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    return {}


def undeclared(tool: BaseTool, args: dict[str, Any]) -> dict[str, Any]:
    """What the model made up for a tool whose signature cannot be seen, such as one on an MCP server.

    The server would ignore it, after it had satisfied a rule, so it is dropped. What a callback adds later is the
    application's own.
    """
    if type(tool).run_async is FunctionTool.run_async or isinstance(tool, adk_internals.NodeTool):
        return {}
    if isinstance(tool, AgentTool) and not is_customised(tool):
        return {}
    schema = parameters_schema(tool)
    known = set(schema.get("properties") or ())
    if isinstance(tool, FunctionTool) and (parameters := adk_internals.parameters(tool)) is not None:
        known.update(each.name for each in parameters)
        known.update(_COMPUTER_USE if isinstance(tool, adk_internals.ComputerUseTool) else ())
    elif "properties" not in schema or any(schema.get(key, False) is not False for key in _OPEN_SCHEMA):
        return {}
    return {name: copied(args[name]) for name in args.keys() - known}


def for_agent(agent: Any, args: Mapping[str, Any]) -> Arguments:
    schema = adk_internals.agent_input_schema(agent)
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        # With no `request`, ADK gives the agent all of the arguments as its request.
        if "request" in args:
            return as_sent({"request": args["request"]})
        return as_sent({"request": json.dumps(dict(args), ensure_ascii=False, sort_keys=True)})
    declared = _fields(schema)
    passed = {name: value for name, value in args.items() if name in declared or name not in REACH_ARGUMENTS}
    typed = _typed(schema.model_validate, passed)
    return Arguments(plain(typed), passed, typed=typed)


def for_task(agent: Any, made: Mapping[str, Any]) -> Arguments:
    """ADK shows a task agent the whole call as it was `made`, so nothing in it can be left out of the judgement."""
    schema = adk_internals.agent_input_schema(agent)
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        whole = {"request": json.dumps(dict(made), ensure_ascii=False, sort_keys=True)}
        return as_sent(made if made.keys() == {"request"} else whole)
    if posing := [name for name in REACH_ARGUMENTS if name in made and name not in _fields(schema)]:
        raise UsageError(f"`{posing[0]}` is not an argument of {agent.name}")
    typed = _typed(partial(schema.model_validate, extra="allow"), dict(made))
    return Arguments(plain(typed), dict(made), typed=typed)


def _fields(schema: type[BaseModel]) -> set[str | None]:
    return schema.model_fields.keys() | {field.alias for field in schema.model_fields.values()}


def is_customised(tool: BaseTool) -> bool:
    """Whether the application's own code runs the tool, and so could do anything with its arguments."""
    return not adk_internals.is_adks_own(type(tool).run_async)


def _typed(validate: Callable[[Any], Any], value: Any) -> Any:
    try:
        # A validator may change its input in place, and ADK will validate the original.
        return validate(copied(value))
    except ValidationError as error:
        # Pydantic's own message quotes the values, which may be secret.
        faults = (f"{'.'.join(map(str, each['loc']))[:80]}: {each['type']}" for each in error.errors()[:5])
        raise UsageError("; ".join(faults)) from None


def _for_function(tool: FunctionTool) -> Translator:
    parameters = adk_internals.parameters(tool)
    if parameters is None:
        return as_sent
    subclassed = type(tool).run_async is not FunctionTool.run_async
    # ADK drops what a function does not name, but a subclass may read it or hand it on.
    keeps_extras = is_customised(tool) or adk_internals.passes_extra_arguments(tool)
    exact = {
        each.name: _AS_SENT.get(each.annotation) if isinstance(each.annotation, type | str) else None
        for each in parameters
    }
    bound = wrappers.bound_defaults(tool.func)
    defaults = {
        each.name: bound.get(each.name, each.default) for each in parameters if each.default is not each.empty
    }
    # A client or a lock that the application has bound is nothing that a rule or an approver can read.
    defaults = {name: value for name, value in defaults.items() if has_plain_form(value)}
    required = adk_internals.required_parameters(tool)
    if keeps_extras:
        # Such a tool may supply arguments itself, and then leaves them out of what it declares.
        required = parameters_schema(tool).get("required") or [] if is_customised(tool) else []

    def result(received: dict[str, Any], passed: dict[str, Any], *, converted: bool = True) -> Arguments:
        missing = tuple([name for name in required if name not in received])
        return Arguments(
            plain(defaults | received), passed, missing=missing, typed=received if converted else None
        )

    def translate(args: Mapping[str, Any]) -> Arguments:
        passed = {name: value for name, value in args.items() if name in exact or keeps_extras}
        for name, value in passed.items():
            # A value that is exactly of its parameter's simple type is one that ADK leaves alone.
            if type(value) is not exact.get(name):
                # A subclass expects what the model sent, and validators must not be applied to their own result.
                raw = subclassed or is_feature_enabled(FeatureName.FUNCTION_TOOL_ARG_VALIDATION)
                coerced = adk_internals.coerced(tool, copied(passed) if raw else passed)
                return result(coerced, passed if raw else adk_internals.Coerced(coerced))
        return result(passed, passed if subclassed else adk_internals.Coerced(passed), converted=False)

    def translate_its_own_way(args: Mapping[str, Any]) -> Arguments:
        coerced = adk_internals.coerced(tool, copied(dict(args)))
        return result(
            {name: value for name, value in coerced.items() if name in exact or keeps_extras}, dict(args)
        )

    return translate_its_own_way if adk_internals.coerces_its_own_way(tool) else translate


def _for_node(tool: adk_internals.NodeTool, args: Mapping[str, Any]) -> Arguments:
    schema = tool.node.input_schema
    fields = (
        schema is None or isinstance(schema, dict | types.Schema) or hasattr(schema, "__pydantic_fields__")
    )
    validate = partial(adk_internals.input_as_tool, tool.node)
    if not fields and "request" in args:
        typed: Any = {"request": _typed(validate, args["request"])}
        return Arguments(plain(typed), dict(args), typed=typed)
    judged = plain(typed := _typed(validate, dict(args)))
    return Arguments(judged if isinstance(judged, dict) else {"request": judged}, dict(args), typed=typed)


def _for_schema(properties: Mapping[str, Any], required: Iterable[str], args: Mapping[str, Any]) -> Arguments:
    defaults = {
        name: each["default"]
        for name, each in properties.items()
        if isinstance(each, dict) and "default" in each
    }
    # A declared default is sent, so the value judged is the value used even if the server's own differs.
    sent = {name: plain(value) for name, value in defaults.items() if value is not None}
    missing = tuple(name for name in required if name not in args and name not in sent)
    return Arguments(plain({**defaults, **args}), {**sent, **args}, missing=missing)
