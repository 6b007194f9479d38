"""What a model's reply costs, by the policy's prices or by the table inside LiteLLM. Nothing is fetched."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from hexgate.policy.engine.tree import Price

BILLION = 10**9
_MILLION = 10**6
_KEYS = ("input_cost_per_token", "output_cost_per_token", "cache_read_input_token_cost")
_DEARER = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")

# Each price, with the number of input tokens above which it applies.
_Steps = tuple[tuple[int, Price], ...]


class Tokens(NamedTuple):
    """`cached` is the part of `input` that came from the provider's cache."""

    input: int
    output: int
    total: int
    cached: int = 0


def has_price(model: str, own: Mapping[str, Price]) -> bool:
    return model in own or bool(_listed(model))


def cost(model: str, tokens: Tokens, own: Mapping[str, Price]) -> int | None:
    """In billionths of a dollar, rounded up. None if the model has no known price."""
    steps = ((0, own[model]),) if model in own else _listed(model)
    if not steps:
        return None
    # Tokens that are in the total alone, such as those of a provider's own tools, are input.
    given, cached = tokens.total - tokens.output, min(tokens.cached, tokens.input)
    price = max((step for step in steps if not step[0] or given > step[0]), key=lambda step: step[0])[1]
    micro_usd = (given - cached) * price.input + cached * price.cached_input + tokens.output * price.output
    return math.ceil(micro_usd * BILLION / _MILLION)


@lru_cache(maxsize=256)
def _listed(model: str) -> _Steps:
    table = _table()
    provider, _, bare = model.partition("/")
    if provider == "projects" and "/publishers/" in model:
        provider, bare = "vertex_ai", model.rpartition("/")[2]
    if found := table.get(model) or table.get(f"gemini/{model.removeprefix('models/')}"):
        return found[1]
    # The same name under another provider may have another price.
    listed_under, steps = table.get(f"{provider}/{bare}") or table.get(bare) or ("", ())
    return steps if listed_under.startswith(provider) else ()


@cache
def _table() -> dict[str, tuple[str, _Steps]]:
    """Read as a file, because importing LiteLLM takes seconds and downloads a newer table."""
    spec = find_spec("litellm")
    file = (
        Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
        if spec and spec.origin
        else None
    )
    entries = orjson.loads(file.read_bytes()) if file and file.is_file() else {}
    # The table has zeros for many models that are billed in some other way, so zero is no price.
    return {
        name: (str(entry.get("litellm_provider")), _steps(entry))
        for name, entry in entries.items()
        if all(isinstance(entry.get(key), int | float) and entry[key] > 0 for key in _KEYS[:2])
    }


def _steps(entry: Mapping[str, Any]) -> _Steps:
    def price(suffix: str) -> Price:
        given, made, cached = (entry.get(key + suffix) or entry.get(key) for key in _KEYS)
        return Price(*(Decimal(repr(each)) * _MILLION for each in (given, made, cached or given)))

    dearer = filter(None, map(_DEARER.fullmatch, entry))
    return ((0, price("")), *((int(each[2]) * 1000, price(each[1])) for each in dearer))
