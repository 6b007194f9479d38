"""A DevOps agent on a simulated cluster, governed by policies/devops_agent.yaml.

    python examples/devops_google.py --role viewer

With OPENAI_API_KEY, in the environment or in .env, or with --model, a real model drives it.
"""

import argparse
import os
import uuid
from pathlib import Path
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.events import Event
from google.adk.models import BaseLlm
from google.adk.sessions import InMemorySessionService
from google.genai import types

from hexgate import HexgateContext, HexgateError
from hexgate.adapters.google import HexgateRunner
from hexgate.runtime.env_file import load_env_file
from hexgate.runtime.text import visible
from hexgate.testing import ScriptedModel, call

ROOT = Path(__file__).resolve().parent.parent
PROMPT = (
    "Checkout is slow. Read its staging logs, restart it in staging and scale it to 6 replicas there. "
    "Then restart it in prod, and scale search in staging to 30 replicas."
)
SCRIPT = [
    call("read_logs", service="checkout", env="staging"),
    call("restart_service", service="checkout", env="staging"),
    call("scale_deployment", service="checkout", replicas=6, env="staging"),
    call("restart_service", service="checkout", env="prod"),
    call("scale_deployment", service="search", replicas=30, env="staging"),
    "That is all that I was asked to try.",
]

cluster = {
    (service, env): {"replicas": replicas, "restarts": 0}
    for service in ("checkout", "search")
    for env, replicas in (("dev", 1), ("staging", 2), ("prod", 4))
}


def unknown(service: str, env: str) -> dict[str, Any] | None:
    return None if (service, env) in cluster else {"error": f"There is no service {service} in {env}."}


def read_logs(service: str, env: str) -> dict[str, Any]:
    """Read the latest log lines of a service. `env` is dev, staging or prod."""
    return unknown(service, env) or {
        "lines": [f"WARN {service} p99 latency 2400 ms", "WARN worker pool is full"]
    }


def restart_service(service: str, env: str) -> dict[str, Any]:
    """Restart a service. `env` is dev, staging or prod."""
    if error := unknown(service, env):
        return error
    cluster[service, env]["restarts"] += 1
    return {"restarted": f"{service} in {env}"}


def scale_deployment(service: str, replicas: int, env: str) -> dict[str, Any]:
    """Set how many replicas of a service run. `env` is dev, staging or prod."""
    if error := unknown(service, env):
        return error
    cluster[service, env]["replicas"] = replicas
    return {"scaled": f"{service} in {env}", "replicas": replicas}


root_agent = devops_agent = LlmAgent(
    name="devops_agent",
    model=ScriptedModel(SCRIPT),
    instruction="You operate a cluster. Try each step that the user asks for, and report what was refused.",
    tools=[read_logs, restart_service, scale_deployment],
)


def choose_model(name: str | None) -> BaseLlm:
    if not name and not os.environ.get("OPENAI_API_KEY"):
        print(
            "Model: a scripted model, as OPENAI_API_KEY is not set. It makes the same calls whatever the prompt."
        )
        return ScriptedModel(SCRIPT)
    # LiteLLM downloads a price list as it is imported, unless told not to.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    from google.adk.models.lite_llm import LiteLlm

    model = LiteLlm(model=name or "openai/gpt-4o")
    print(f"Model: {model.model}")
    return model


def show_cluster(title: str) -> None:
    print(f"\nCluster {title}")
    for (service, env), state in cluster.items():
        print(f"  {service:<9}{env:<8} replicas={state['replicas']} restarts={state['restarts']}")


def show_event(event: Event, calls: dict[str | None, str]) -> None:
    for part in event.content.parts or () if event.content else ():
        if made := part.function_call:
            arguments = ", ".join(f"{name}={value!r}" for name, value in (made.args or {}).items())
            calls[made.id] = f"{made.name}({arguments})"
        elif answer := part.function_response:
            result = str((answer.response or {}).get("result", answer.response))
            verdicts = {"[policy_denied]": "DENIED", "[approval_required]": "HELD"}
            verdict = verdicts.get(result.partition(" ")[0], "ALLOWED")
            print(f"  {verdict:<8}{visible(calls.get(answer.id, ''))}\n          {visible(result)}")
        elif part.text and not part.thought:
            print("\nAgent:", "\n".join(map(visible, part.text.splitlines())))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--role", default="operator", help="viewer, operator (the default) or admin")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--model", help="any LiteLLM model, such as anthropic/claude-sonnet-4-5")
    options = parser.parse_args(arguments)
    for folder in (Path.cwd(), ROOT):
        load_env_file(folder / ".env")

    runner = HexgateRunner(
        agent=devops_agent.clone(update={"model": choose_model(options.model)}),
        app_name="devops",
        session_service=InMemorySessionService(),
        auto_create_session=True,
        # From the top of the checkout this line is not needed: the policy is found by the agent's name.
        policy=os.environ.get("HEXGATE_LOCAL_POLICY") or ROOT / "policies" / "devops_agent.yaml",
    )
    caller = HexgateContext(
        user_id="ana", session_id=f"devops-{uuid.uuid4().hex[:8]}", user_roles=[options.role]
    )
    show_cluster("before")
    print(f"\n{caller.user_id} ({options.role}): {options.prompt}\n")
    calls: dict[str | None, str] = {}
    message = types.Content(role="user", parts=[types.Part(text=options.prompt)])
    for event in runner.run(new_message=message, hexgate_context=caller):
        show_event(event, calls)
    show_cluster("after")
    print("\nSee the signed record with `hexgate audit list`, and held calls with `hexgate approvals list`.")


if __name__ == "__main__":
    try:
        # A notebook's own arguments are not this program's.
        main([] if "get_ipython" in globals() else None)
    except HexgateError as error:
        raise SystemExit(str(error)) from None
