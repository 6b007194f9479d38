"""A team as its own issuer: no account, no network and no model key.

    python examples/own_issuer.py

It works in a temporary folder with throwaway keys, and leaves your own identity alone.
"""

import asyncio
import logging
import tempfile
import warnings
from collections.abc import AsyncGenerator
from pathlib import Path

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

from hexgate.adapters.google.openentity import OpenEntityGate
from hexgate.identity import LocalIssuer, TrustChecker
from hexgate.signing import SigningKey


def transfer_funds(amount: int) -> dict[str, str]:
    """Send money."""
    return {"status": "sent"}


class EagerModel(BaseLlm):
    """Stands in for a model, and always tries the transfer."""

    model: str = "eager"

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        part = types.Part.from_function_call(name="transfer_funds", args={"amount": 500})
        if any(last.function_response for last in llm_request.contents[-1].parts or ()):
            part = types.Part(text="That is all.")
        yield LlmResponse(content=types.Content(role="model", parts=[part]))


async def main(workspace: Path) -> None:
    agent_did = SigningKey().did  # A real agent's is printed by `hexgate identity show`.
    folder = workspace / "trust"
    folder.mkdir()
    team = LocalIssuer(SigningKey(), folder)

    async def try_transfer(when: str) -> None:
        # A new checker reads the folder at once. One that is kept sees a change within two seconds.
        trust = TrustChecker(folder=folder, issuers=[team.key.did], home=workspace / "state")
        gate = OpenEntityGate(["transfer_funds"], subject=agent_did, trust=trust)
        agent = LlmAgent(name="treasurer", model=EagerModel(), tools=[transfer_funds])
        async with InMemoryRunner(app=App(name="bank", root_agent=agent, plugins=[gate])) as runner:
            events = await runner.run_debug("Pay the invoice.", quiet=True)
        (result,) = (answer.response or {} for event in events for answer in event.get_function_responses())
        print(f"{when:<28}{result.get('reason') or result['status']}")

    await try_transfer("Nobody has vouched:")

    tier = team.attest_tier(agent_did, 2)
    team.attest_posture(agent_did, "pass")
    await try_transfer("Tier 2 and a review:")

    violation = team.attest_violation(agent_did, "high", policy="paid an unknown account")
    await try_transfer("A violation on record:")

    team.revoke(violation.sha256, reason="the account was known after all")
    await try_transfer("The violation is revoked:")

    team.revoke(tier.sha256)
    await try_transfer("The tier is revoked:")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message=".*EXPERIMENTAL")
    logging.getLogger().addHandler(logging.NullHandler())
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(main(Path(directory)))
