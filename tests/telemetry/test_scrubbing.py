"""With providers that are not the global ones, so these need no process of their own."""

import json

import pytest
from opentelemetry import context
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from hexgate.adapters.google.observe.tracing import _mask
from hexgate.telemetry import decisions
from hexgate.telemetry.content import MAX_SECRETS, Content
from hexgate.telemetry.scrubbing import LogScrubber, RunLabels, SpanScrubber
from hexgate.testing import call
from tests.support.agents import caller, runner_for, scripted, turn

KEY = "sk-a1B2c3D4e5F6g7H8i9J0"


def traced(mask=_mask, keep_masked=False):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    scrubber = SpanScrubber(Content(mask, keep_masked=keep_masked), {"adk"})
    assert scrubber.guard(provider.get_tracer("adk"))
    return provider.get_tracer, scrubber, exporter.get_finished_spans


def test_an_attribute_that_the_framework_adds_later_is_left_out_and_names_are_masked():
    tracer, _, spans = traced()
    attributes = {"adk.new.field": "payload", "tool.name": KEY, "gen_ai.usage.input_tokens": 7}

    tracer("adk").start_span(f"execute_tool {KEY}", attributes=attributes).end()

    assert spans()[0].name == "execute_tool [masked]"
    assert spans()[0].attributes == {"tool.name": "[masked]", "gen_ai.usage.input_tokens": 7}


@pytest.mark.parametrize("keep_masked", [False, True])
def test_a_log_record_loses_the_context_that_adk_web_restores_payloads_from(keep_masked):
    provider, exporter = LoggerProvider(), InMemoryLogRecordExporter()
    provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    LogScrubber(Content(lambda value, names, secrets: value, keep_masked=keep_masked), {"adk"}).guard(
        provider
    )

    provider.get_logger("adk").emit(event_name="details", context=context.set_value("request", KEY))

    (log,) = exporter.get_finished_logs()
    assert KEY not in log.log_record.context.values()


def test_a_runs_labels_join_the_applications_own():
    tracer, scrubber, spans = traced()

    with tracer("adk").start_as_current_span("run") as root:
        scrubber.claim(root.get_span_context(), RunLabels("ana", "s1", ("admin",), "ours"))
        tracer("other").start_span("x", attributes={"metadata": '{"team": "sre"}', "tag.tags": ["own"]}).end()

    assert spans()[0].attributes["metadata"] == '{"team": "sre", "user_roles": ["admin"]}'
    assert spans()[0].attributes["tag.tags"] == ("own", "ours")


def test_a_span_that_cannot_be_scrubbed_is_emptied():
    tracer, _, spans = traced(lambda value, names, secrets: 1 / 0)

    tracer("adk").start_span(KEY, attributes={"tool.name": KEY}).end()

    assert KEY not in spans()[0].to_json()


@pytest.mark.parametrize("value", ['{"a": "{\\"pin\\": 4321}"}', '{"pin": 4321, "cut by a limi'])
def test_masked_content_finds_names_in_nested_json_and_drops_json_that_was_cut(value):
    tracer, _, spans = traced(keep_masked=True)

    tracer("adk").start_span("x", attributes={"input.value": value}).end()

    assert spans()[0].attributes["input.value"] in ('{"a": {"pin": "[masked]"}}', "[cut]")


@pytest.mark.parametrize(("count", "error"), [(1, "no [masked] here"), (MAX_SECRETS + 1, None)])
def test_a_secret_is_masked_wherever_its_trace_repeats_it_and_too_many_leave_content_out(count, error):
    tracer, _, spans = traced(keep_masked=True)
    secrets = json.dumps({"password": [f"word-{n}" for n in range(count)]})

    with tracer("adk").start_as_current_span("run") as run:
        tracer("adk").start_span("tool", attributes={"input.value": secrets}).end()
        run.record_exception(ValueError("no word-0 here"))

    assert spans()[1].events[0].attributes.get("exception.message") == error


async def two_calls():
    ran = []

    def act() -> str:
        ran.append(1)
        return "done"

    agent = scripted("ops", [call("act"), call("wipe")], tools=[act])
    await turn(runner_for(agent, "roles: {operator: {tools: {act: {mode: allow}}}}"), caller("operator"))
    return ran


async def test_decisions_that_share_a_span_each_show(monkeypatch):
    tracer, _, spans = traced()
    monkeypatch.setattr(decisions, "_tracer", tracer("hexgate"))

    with tracer("application").start_as_current_span("request") as shared:
        await two_calls()

    below = [each for each in spans() if each.parent == shared.get_span_context()]
    assert sorted(each.attributes["hexgate.outcome"] for each in below) == ["allow", "deny"]


async def test_a_tracer_that_raises_changes_no_decision(monkeypatch, caplog):
    monkeypatch.setattr(decisions, "_tracer", object())

    assert await two_calls() == [1]
    assert "could not be reported" in caplog.text


def foreign_span(attributes, **options):
    """The exported span of another library, which has these attributes on itself, an event and a link."""
    tracer, scrubber, spans = traced(**options)
    with tracer("adk").start_as_current_span("run") as root:
        scrubber.claim(root.get_span_context(), RunLabels("ana", "s1", (), "ours"))
        span = tracer("other").start_span("x", attributes=attributes)
        span.add_event("sent", attributes)
        span.add_link(root.get_span_context(), attributes)
        span.end()
    return spans()[0]


def test_another_librarys_span_keeps_only_the_listed_attributes():
    listed = {"http.request.method": "GET", "server.port": 443, "gen_ai.usage.input_tokens": 7}
    names = [
        "gen_ai.retrieval.query.text",
        "input.images.0.image.url",
        "db.statement",
        "url.full",
        "new.field",
    ]

    span = foreign_span(listed | dict.fromkeys(names, "diagnosis") | {"new.salary": 91234567})

    assert "diagnosis" not in span.to_json() and "new.salary" not in span.to_json()
    assert listed.items() <= dict(span.attributes).items()
    assert span.events[0].attributes == span.links[0].attributes == listed


def test_masked_content_keeps_unlisted_attributes_and_masks_them_by_name():
    given = {"new.field": f"use {KEY}", "new.count": 3, "http.request.header.cookie": ["sid=abc"]}

    span = foreign_span(given, keep_masked=True)

    assert [span.attributes[name] for name in given] == ["use [masked]", 3, "[masked]"]
