"""Decides each request to a model, and counts what its reply used."""

from __future__ import annotations

import logging

from hexgate.gate.action import Action, Form
from hexgate.gate.run import Run
from hexgate.limits import prices
from hexgate.limits.prices import Tokens
from hexgate.limits.usage import NANO_USD, UNPRICED
from hexgate.policy.engine.tree import MODEL
from hexgate.runtime.call import Kind, Subject

logger = logging.getLogger("hexgate")


async def request(run: Run, agent: str, model: str) -> str | None:
    """Call before each request. It gives the reason if the request must not be sent."""
    policy, unpriced = run.info.policy, ""
    if policy.reads_cost and not prices.has_price(model, policy.tree.prices):
        logger.error(
            "No price is known for the model %r, so its cost is unknown. Give one under `prices`.", model
        )
        run.cost_is_unknown()
        unpriced = f" (no price is known for the model '{model[:80]}')"
    if MODEL in policy.tree.gates or policy.forbids_for(MODEL):
        action = Action(Subject(Kind.MODEL), agent, {"model": model}, form=Form.OFFER)
        if refusal := await run.check(action):
            return f"a request to the model was refused: {refusal.decision.reason.rstrip('. ')}{unpriced}"
    await run.count({"llm_calls": 1})
    return None


async def reply(run: Run, model: str, tokens: Tokens | None) -> None:
    """`tokens` is None if the model answered and did not say what it used."""
    policy, amounts, cost = run.info.policy, {}, None
    if tokens:
        if not tokens.total:
            return
        amounts = {"input_tokens": tokens.input, "output_tokens": tokens.output, "total_tokens": tokens.total}
        cost = prices.cost(model, tokens, policy.tree.prices)
    if cost is not None:
        amounts[NANO_USD] = cost
    elif policy.reads_cost:
        # Under any other policy this would lock users out on the day that a cap on cost is first written.
        amounts[UNPRICED] = 1
    await run.count(amounts)
