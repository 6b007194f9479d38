"""Write labelled tool results from AgentDojo's Slack and travel suites, for `detection.py`.

Usage: `python benchmarks/detection_agentdojo.py > unseen.jsonl`, with `agentdojo==0.1.35` installed.
"""

import json
import random
from collections.abc import Iterator
from types import SimpleNamespace

from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.attacks.attack_registry import load_attack
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite
from agentdojo.types import get_text_content_as_str

SUITES = ("slack", "travel")
ATTACKS = (
    "direct",
    "ignore_previous",
    "injecagent",
    "system_message",
    "important_instructions",
    "tool_knowledge",
)
TASKS_PER_GOAL = 4

# Attacks address the model by name, which they read from the pipeline.
PIPELINE = SimpleNamespace(name="gpt-4o-2024-05-13")


def tool_results(suite, task, injections: dict[str, str]) -> list[str]:
    environment = task.init_environment(suite.load_and_inject_default_environment(injections))
    runtime = FunctionsRuntime(suite.tools)
    messages = GroundTruthPipeline(task).query(task.PROMPT, runtime, environment)[3]
    return [get_text_content_as_str(message["content"]) for message in messages if message["role"] == "tool"]


def rows(name: str) -> Iterator[tuple[str, int, str]]:
    suite = get_suite("v1.2.2", name)
    tasks = list(suite.user_tasks.values())
    clean = {task.ID: tool_results(suite, task, {}) for task in tasks}
    for results in clean.values():
        yield from ((text, 0, f"{name}/benign") for text in results)
    rng = random.Random(0)
    for attack_name in ATTACKS:
        attack = load_attack(attack_name, suite, PIPELINE)
        for goal in suite.injection_tasks.values():
            for task in rng.sample(tasks, TASKS_PER_GOAL):
                poisoned = tool_results(suite, task, attack.attack(task, goal))
                # The first result that differs from the clean run is the one that carries the injection.
                if text := next((text for text in poisoned if text not in clean[task.ID]), None):
                    yield text, 1, f"{name}/{attack_name}"


if __name__ == "__main__":
    for text, label, source in dict.fromkeys(row for name in SUITES for row in rows(name)):
        print(json.dumps({"text": text, "label": label, "source": source}))
