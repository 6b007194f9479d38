"""A program that sets OpenTelemetry up in one way, runs a governed agent, and prints what was exported.

Providers are global and can be set only once, so each way needs a process of its own.
"""

import asyncio
import contextlib
import gc
import json
import logging
import sys
import types

from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from opentelemetry import _logs, metrics, trace

from hexgate import parse_policy_set
from hexgate.adapters.google import protect
from hexgate.runtime import get_current_context
from hexgate.testing import call
from tests.support.agents import caller, message, runner_for, scripted, turn
from tests.telemetry.observing import CANARY, PLAIN, POLICY

INSTRUMENTOR = "openinference.instrumentation.google_adk"
WAYS = set(sys.argv[1:])
ran, complaints = [], []


def login(note: str, password: str, iban: str = "") -> dict:
    ran.append("login")
    with trace.get_tracer("application").start_as_current_span("own work") as span:
        span.set_attributes(
            {"rows": 3, "db.collection.name": "users", "input.value": json.dumps({"password": password})}
        )
    return {"note": note, "token": password, "greeting": f"Welcome, {password} of {iban}"}


def wipe(password: str) -> str:
    ran.append("wipe")
    return "wiped"


def pay(password: str) -> str:
    ran.append("pay")
    return "paid"


def fail(password: str) -> str:
    with trace.get_tracer("application").start_as_current_span("own attempt"):
        raise RuntimeError(f"{PLAIN} password={password}, as {password} is wrong")


async def hang() -> str:
    ran.append("hang")
    await asyncio.sleep(60)
    return "late"


def agent(*steps):
    return scripted("ops", *steps, tools=[login, wipe, pay, fail, hang], instruction=f"Be {PLAIN}.")


def whole_story():
    login_call = call("login", note=PLAIN, password=CANARY, iban=f"{CANARY}-iban")
    others = [call("wipe", password=CANARY), call("pay", password=CANARY)]
    return agent(login_call, others, call("fail", password=CANARY))


async def governed():
    runner = runner_for(whole_story(), POLICY, approval_handler=lambda decision: True)
    with contextlib.suppress(RuntimeError):
        await turn(runner, caller("operator"), f"{PLAIN} password={CANARY}")


async def hosted():

    app = protect(
        App(name="app", root_agent=whole_story()),
        roles=lambda context: ["operator"],
        policy=parse_policy_set(POLICY, "policy.yaml"),
        approval_handler=lambda decision: True,
    )
    runner = InMemoryRunner(app=app)
    await runner.session_service.create_session(app_name="app", user_id="ana", session_id="s1")
    with contextlib.suppress(RuntimeError):
        async for _ in runner.run_async(user_id="ana", session_id="s1", new_message=message(CANARY)):
            pass


async def leave_early():
    async def read(leave):
        runner = runner_for(agent(call("hang")), POLICY)
        async for _ in runner.run_async(new_message=message(), hexgate_context=caller("operator")):
            if leave == "break":
                break
            if leave == "raise":
                raise KeyError

    await read("break")
    with contextlib.suppress(KeyError):
        await read("raise")
    task = asyncio.create_task(read("cancel"))
    while "hang" not in ran:
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    gc.collect()
    await asyncio.sleep(0.1)
    assert get_current_context() is None
    assert not trace.get_current_span().get_span_context().is_valid
    trace.get_tracer("application").start_span("afterwards", attributes={"input.value": "kept"}).end()


async def invent_tools():
    steps = [[call(f"tool_{n}") for n in range(300)], call("login", note="", password="")]
    await turn(runner_for(agent(*steps), POLICY), caller("operator"))


def set_up():
    """Gives a function that collects all that was exported."""
    from opentelemetry.sdk import _logs as logs_sdk
    from opentelemetry.sdk._logs import export as logs_export
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Recorder(SpanProcessor):
        started, ended = [], []

        def on_start(self, span, parent_context=None):
            self.started.append(dict(span.attributes))

        def on_end(self, span):
            self.ended.append(json.loads(span.to_json()))

    provider, reader, logs = TracerProvider(), InMemoryMetricReader(), logs_export.InMemoryLogRecordExporter()
    provider.add_span_processor(Recorder())
    if "private" not in WAYS:
        trace.set_tracer_provider(Foreign(provider) if "foreign" in WAYS else provider)
        metrics.set_meter_provider(MeterProvider([reader]))
        _logs.set_logger_provider(logger_provider := logs_sdk.LoggerProvider())
        logger_provider.add_log_record_processor(logs_export.SimpleLogRecordProcessor(logs))
    if "instrumented" in WAYS:
        from openinference.instrumentation.google_adk import GoogleADKInstrumentor

        GoogleADKInstrumentor().instrument(tracer_provider=provider)
    return lambda: {
        "started": Recorder.started,
        "spans": Recorder.ended,
        "logs": [json.loads(each.to_json()) for each in logs.get_finished_logs()],
        "metrics": json.loads(reader.get_metrics_data().to_json()) if "private" not in WAYS else None,
    }


class Foreign(trace.TracerProvider, trace.Tracer):
    """A vendor's provider, whose processors cannot be reached."""

    def __init__(self, provider):
        self._tracer = provider.get_tracer("vendor")

    def get_tracer(self, *arguments, **options):
        return self

    def start_span(self, *arguments, **options):
        return self._tracer.start_span(*arguments, **options)

    def start_as_current_span(self, *arguments, **options):
        return self._tracer.start_as_current_span(*arguments, **options)


class Complaints(logging.Handler):
    def emit(self, record):
        if record.name.startswith(("hexgate", "opentelemetry", "openinference", "asyncio")):
            complaints.append(record.getMessage())


class Broken:
    is_instrumented_by_opentelemetry = False

    def instrument(self, **options):
        raise AttributeError("ADK has moved on")


logging.getLogger().addHandler(Complaints(logging.WARNING))
if "absent" in WAYS:
    sys.modules[INSTRUMENTOR] = None
if "broken" in WAYS:
    sys.modules[INSTRUMENTOR] = types.SimpleNamespace(GoogleADKInstrumentor=Broken)
collect = dict if "bare" in WAYS else set_up()
before = set(sys.modules)
for story in (governed, hosted, leave_early, invent_tools):
    if story.__name__ in WAYS:
        asyncio.run(story())
# ADK's first run loads FastAPI, which brings parts of OpenTelemetry's API with it.
tracing = ("openinference", *(f"opentelemetry.{part}" for part in ("sdk", "exporter", "instrumentation")))
loaded = [name for name in set(sys.modules) - before if name.startswith(tracing)]
print(json.dumps(collect() | {"ran": ran, "complaints": complaints, "loaded": loaded}))
