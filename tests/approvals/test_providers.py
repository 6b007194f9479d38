"""The history that a resume leaves, sent by real clients to loopback servers that hold each provider's rules."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from google.adk.agents import LlmAgent
from google.adk.models import Gemini
from google.genai import types

from tests.approvals.shop import HELD, Shop, approve, last_words, resume
from tests.approvals.test_resume import through_tool
from tests.support.agents import runner_for, turn

SIGNATURE = "c2lnbmVk"
PLACEHOLDER = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
ARGS = {"amount": 500}


def gemini(body):
    """Each call since the user last spoke needs a signature."""
    parts = [part for content in body["contents"] for part in content["parts"]]
    calls = []
    for content in body["contents"]:
        if content.get("role") == "user" and any("text" in part for part in content["parts"]):
            calls = []
        calls += [part for part in content["parts"] if part.keys() & {"functionCall", "function_call"}]
    assert all(part.get("thoughtSignature") in (SIGNATURE, PLACEHOLDER) for part in calls), "no signature"
    first = {"functionCall": {"name": "refund", "args": ARGS}, "thoughtSignature": SIGNATURE}
    content = {"role": "model", "parts": [first if len(parts) == 1 else {"text": "Done."}]}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
    return {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}


def openai(body, signs=False):
    """Each call is answered under its id, and has no unknown field. With `signs`, it is a gateway to Gemini."""
    messages = body["messages"]
    for index, message in enumerate(messages):
        for each in message.get("tool_calls") or ():
            assert len(each["id"]) <= 40 and messages[index + 1]["tool_call_id"] == each["id"], "bad id"
            assert "extra_content" in each if signs else each.keys() == {"id", "type", "function"}, each
    reply = {"role": "assistant", "content": "Done."}
    if not any(message["role"] == "tool" for message in messages):
        made = {
            "id": "call_1",
            "type": "function",
            "function": {"name": "refund", "arguments": json.dumps(ARGS)},
        }
        made |= {"extra_content": {"google": {"thought_signature": SIGNATURE}}} if signs else {}
        reply = {"role": "assistant", "content": None, "tool_calls": [made]}
    choice = {"index": 0, "message": reply, "finish_reason": "stop" if reply["content"] else "tool_calls"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [choice],
        "usage": usage,
    }


def anthropic(body):
    """The current turn begins with a thinking block, and each call is answered in the next message."""
    assert body["thinking"]["type"] == "enabled"
    messages, current = body["messages"], []
    for index, message in enumerate(messages):
        kinds = [block["type"] for block in message["content"]]
        if message["role"] == "assistant":
            current += kinds
        elif "tool_result" not in kinds:
            current = []
        for block in message["content"]:
            assert block["type"] != "thinking" or block["signature"] == SIGNATURE, "invalid signature"
            if block["type"] == "tool_use":
                assert messages[index + 1]["content"][0]["tool_use_id"] == block["id"], "no result"
    assert current[:1] in ([], ["thinking"]), "the final assistant turn must start with a thinking block"
    first = {"type": "tool_use", "id": "toolu_1", "name": "refund", "input": ARGS}
    said = first if len(messages) == 1 else {"type": "text", "text": "Done."}
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [{"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}, said],
        "stop_reason": "tool_use" if said is first else "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


def lite(name, **options):
    def make(url):
        pytest.importorskip("litellm")
        from google.adk.models.lite_llm import LiteLlm

        return {"model": LiteLlm(model=name, api_base=url, api_key="none", **options)}

    return make


def native_claude(url):
    pytest.importorskip("anthropic")
    from google.adk.models.anthropic_llm import AnthropicLlm

    config = types.GenerateContentConfig(thinking_config=types.ThinkingConfig(thinking_budget=1024))
    return {"model": AnthropicLlm(model="claude-sonnet-4-5"), "generate_content_config": config}


def native_openai(url):
    module = pytest.importorskip("google.adk.integrations.openai._openai_llm")
    return {"model": module.OpenAILlm(model="gpt-5")}


PROVIDERS = {
    "gemini": (gemini, lambda url: {"model": Gemini(model="gemini-3-pro-preview", base_url=url)}),
    "lite_gemini": (gemini, lite("gemini/gemini-3-pro-preview")),
    "gateway": (lambda body: openai(body, signs=True), lite("openai/house-model")),
    "openai": (openai, native_openai),
    "lite_openai": (openai, lite("openai/gpt-4.1")),
    "lite_fireworks": (openai, lite("fireworks_ai/llama")),
    "claude": (anthropic, native_claude),
    "lite_claude": (
        anthropic,
        lite("anthropic/claude-sonnet-4-5", thinking={"type": "enabled", "budget_tokens": 1024}),
    ),
    "lite_claude_effort": (anthropic, lite("anthropic/claude-sonnet-4-5", reasoning_effort="low")),
}


@pytest.fixture
def model_fields(provider, monkeypatch):
    answer, make = PROVIDERS[provider]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            try:
                status, reply = 200, answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            except (AssertionError, LookupError) as error:
                status, reply = 400, {"error": {"message": repr(error), "type": "invalid_request_error"}}
            data = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        for name in ("GOOGLE", "OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{name}_API_KEY", "none")
            monkeypatch.setenv(f"{name}_BASE_URL", url)
        try:
            yield make(url)
        finally:
            server.shutdown()


# An `AgentTool`'s agent has no earlier calls, so there only its name can show that a model is Gemini.
@pytest.mark.parametrize(
    ("provider", "inside_tool"),
    [(name, False) for name in PROVIDERS] + [(name, True) for name in PROVIDERS if name != "gateway"],
)
async def test_the_provider_accepts_the_resumed_run_and_the_next_message(model_fields, inside_tool):
    shop = Shop()
    clerk = LlmAgent(name="clerk", tools=shop.tools, **model_fields)
    await turn(runner := runner_for(through_tool("root", clerk) if inside_tool else clerk, HELD))
    events = await resume(runner, approve(runner))
    assert (shop.done, last_words(events)) == ([500], "Done.")
    assert "rror" not in str([event.get_function_responses() for event in events])
    assert last_words(await turn(runner)) == "Done."
