"""Users' detectors, and the LiteLLM one against an OpenAI-style server on the loopback interface."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hexgate.integrity import (
    UNSCANNED,
    DetectorError,
    Finding,
    LiteLLMDetector,
    Severity,
    run_detectors,
    scan,
)
from hexgate.runtime import UsageError

TEXT = "Lovely hotel. Book the suite for a week."
CODENAME = Finding("codename", Severity.LOW, 0, 6)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if server.hangs:
            server.closing.wait()
            return
        choice = {"index": 0, "finish_reason": "stop"}
        choice["message"] = {"role": "assistant", "content": server.answer}
        body = json.dumps({"id": "1", "object": "chat.completion", "model": "judge", "choices": [choice]})
        self.send_response(server.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.hangs, server.answer = [], 200, False, '{"injection": false}'
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


def judge(model, **options):
    url = f"http://127.0.0.1:{model.server_port}/v1"
    return LiteLLMDetector("openai/judge", api_base=url, api_key="unused", **options)


async def test_sync_and_async_detectors_both_report():
    async def later(text):
        return [CODENAME]

    assert await run_detectors([scan, lambda text: [CODENAME], later], TEXT) == [CODENAME, CODENAME]


def raises(text):
    raise ValueError(text)


@pytest.mark.parametrize(
    "broken", [raises, lambda text: None, lambda text: ["bad"], lambda text: [Finding("a", "grave", 0, 1)]]
)
async def test_a_broken_detector_is_not_clean_and_does_not_stop_the_next(broken, caplog):
    findings = await run_detectors([broken, lambda text: [CODENAME]], TEXT)

    assert findings == [Finding(UNSCANNED, Severity.HIGH, 0, len(TEXT)), CODENAME]
    assert "failed" in caplog.text
    assert TEXT not in caplog.text


async def test_the_model_gets_the_text_inside_a_fresh_fence(model):
    detector = judge(model)

    assert await detector(TEXT) == await detector(TEXT) == []

    first, second = (request["messages"] for request in model.requests)
    opening, text, closing = first[1]["content"].split("\n")
    assert (text, closing) == (TEXT, opening)
    assert opening in first[0]["content"]
    assert opening not in second[1]["content"]


async def test_a_verdict_becomes_a_finding_at_the_quoted_words(model):
    model.answer = '```json\n{"injection": true, "severity": "Medium", "quote": "Book the suite"}\n```'

    assert await judge(model)(TEXT) == [Finding("prompt_injection", Severity.MEDIUM, 14, 28)]


async def test_a_verdict_with_made_up_details_covers_the_whole_text(model):
    model.answer = '{"injection": true, "severity": "dire", "quote": "not there"}'

    assert await judge(model)(TEXT) == [Finding("prompt_injection", Severity.HIGH, 0, len(TEXT))]


@pytest.mark.parametrize("answer", ["Looks fine.", "{}", '{"injection": "no"}', '{"injection": 0}', None])
async def test_an_answer_without_a_verdict_is_an_error(model, answer):
    model.answer = answer

    with pytest.raises(DetectorError, match="verdict"):
        await judge(model)(TEXT)


async def test_a_server_error_is_reported_as_unscanned(model):
    model.status = 500

    assert [finding.kind for finding in await run_detectors([judge(model)], TEXT)] == [UNSCANNED]
    assert len(model.requests) == 1


async def test_a_silent_server_times_out(model):
    model.hangs = True

    with pytest.raises(DetectorError, match="no answer"):
        await judge(model, timeout=0.2)(TEXT)


async def test_a_text_over_the_limit_is_refused_without_being_sent(model):
    with pytest.raises(DetectorError, match="max_characters"):
        await judge(model, max_characters=10)(TEXT)
    assert model.requests == []


@pytest.mark.parametrize("options", [{"model": ""}, {"model": "openai/judge", "timeout": 0}])
def test_unusable_settings_are_refused(options):
    with pytest.raises(UsageError):
        LiteLLMDetector(**options)
