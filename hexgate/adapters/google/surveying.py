"""An ADK agent as the plain data that policies are checked against."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, get_type_hints

from google.adk.tools import AgentTool, BaseTool, FunctionTool
from google.adk.workflow import BaseNode
from pydantic import TypeAdapter

from hexgate.adapters.google.describe.inventory import Part, inventory, parts_of_tools
from hexgate.adapters.google.enforce import adk_internals, arguments
from hexgate.analysis.surface import Ability, Schema, Surface

logger = logging.getLogger("hexgate")

LISTING_SECONDS = 30


def survey(root: BaseNode) -> Surface:
    """What can be seen with no process started and no connection made, so each toolset is left unlisted."""
    return Surface(root.name, tuple(map(_ability, inventory(root))))


def survey_with_toolsets(root: BaseNode) -> Surface:
    """`survey`, with each toolset asked for its tools as a run would ask, and then closed."""
    return Surface(root.name, tuple(asyncio.run(_listed(inventory(root)))))


async def _listed(parts: Iterable[Part]) -> list[Ability]:
    found = []
    for part in parts:
        if part.kind != "toolset":
            found.append(_ability(part))
            continue
        try:
            async with asyncio.timeout(LISTING_SECONDS):
                tools = await part.source.get_tools_with_prefix(None)
            found += await _listed(parts_of_tools(tools, part.agent))
        except Exception as error:
            # The message of a failed connection can hold its URL, and so a key.
            found.append(
                Ability("toolset", part.name, part.agent, f"asking it raised {type(error).__name__}")
            )
        finally:
            with suppress(Exception):
                await part.source.close()
    return found


def _ability(part: Part) -> Ability:
    description = "" if part.kind == "toolset" else getattr(part.source, "description", None) or ""
    return Ability(part.kind, part.name, part.agent, description, partial(_schema, part))


def _schema(part: Part) -> Schema | None:
    source = part.source
    if part.kind in ("built_in", "code"):
        return _closed({"code": {"type": "string"}} if part.kind == "code" else {})
    try:
        if isinstance(source, BaseTool):
            return _of_tool(source)
        if part.kind == "node":
            return (
                _of_function(source)
                if isinstance(source, adk_internals.FunctionNode)
                else _closed({"node_input": {}})
            )
    except Exception as error:
        logger.debug("The arguments of %s could not be read: %s", part.name, type(error).__name__)
    return None


def _of_tool(tool: BaseTool) -> Schema | None:
    schema = arguments.parameters_schema(tool)
    if isinstance(tool, FunctionTool):
        parameters = adk_internals.parameters(tool)
        subclassed = type(tool).run_async is not FunctionTool.run_async
        if parameters is None or (subclassed and any(each.kind is each.VAR_KEYWORD for each in parameters)):
            return None
        # A rule is shown every parameter, with those that the declaration leaves out.
        properties = {each.name: {} for each in _named(parameters)} | schema.get("properties", {})
        return schema | _closed(properties)
    if isinstance(tool, AgentTool) or schema.get("properties"):
        return {"additionalProperties": False} | schema
    return None


def _of_function(node: adk_internals.FunctionNode) -> Schema:
    properties: dict[str, Any] = {}
    for each in _named(adk_internals.node_parameters(node)):
        properties[each.name] = {}
        with suppress(Exception):
            holder = type("Holder", (), {"__annotations__": {"value": each.annotation}})
            schema = TypeAdapter(get_type_hints(holder, {})["value"]).json_schema()
            properties[each.name] = {} if "$defs" in schema else schema
    return _closed(properties)


def _named(parameters: Iterable[inspect.Parameter]) -> list[inspect.Parameter]:
    return [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]


def _closed(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}
