import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from hexgate import Control
from hexgate.telemetry.decisions import MAX_DENIED_TOOL_LABELS
from tests.telemetry.observing import CANARY, PLAIN, observe

ADK_CAPTURES_ALL = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_AND_EVENT"}
DECISIONS = {("login", "allow", 5), ("wipe", "deny", 6), ("pay", "allow", 7), ("fail", "allow", 8)}


def named(seen, name):
    return [span for span in seen["spans"] if span["name"].startswith(name)]


def check_story(seen):
    """Each decision is on the trace and in the log, each span says whose it is, and no payload left."""
    assert seen["ran"] == ["login", "pay"]
    assert CANARY not in json.dumps(seen)
    assert PLAIN not in json.dumps(seen)
    spans, found = {span["context"]["span_id"]: span for span in seen["spans"]}, set()
    for span in named(seen, "hexgate.decision"):
        said = span["attributes"]
        record = Control().audit.record(said["hexgate.record"])
        assert f"0x{record['trace']}" == span["context"]["trace_id"]
        assert (said["hexgate.role"], said["hexgate.rule"]) == ("operator", record["rule"])
        assert spans[span["parent_id"]]["name"] == f"execute_tool {said['hexgate.tool']}"
        found.add((said["hexgate.tool"], said["hexgate.outcome"], int(record["rule"].rpartition(":")[2])))
    assert found == DECISIONS
    for span in spans.values():
        said = span["attributes"]
        assert (said["user.id"], said["session.id"]) == ("ana", "s1"), span["name"]
        assert json.loads(said["metadata"]) == {"user_roles": ["operator"]}
        assert said["tag.tags"] == ["google.runner.run.ops"]
    assert len(named(seen, "execute_tool login")) == 1
    assert [span["parent_id"] for span in spans.values()].count(None) == 1
    assert named(seen, "execute_tool fail")[0]["status"]["status_code"] == "ERROR"


def points(seen, name):
    scopes = seen["metrics"]["resource_metrics"][0]["scope_metrics"]
    return next(each for scope in scopes for each in scope["metrics"] if each["name"] == name)["data"][
        "data_points"
    ]


def test_with_nothing_configured_nothing_is_loaded():
    assert observe("bare", "governed") == {"ran": ["login", "pay"], "complaints": [], "loaded": []}


def test_an_applications_own_provider_gets_decisions_and_metrics_but_no_payloads():
    seen = observe("governed", **ADK_CAPTURES_ALL)

    check_story(seen)
    assert seen["complaints"] == []
    assert len(named(seen, "invocation [app]")) == len(named(seen, "agent_run [ops]")) == 1
    own = named(seen, "own work")[0]["attributes"]
    assert own["db.collection.name"] == "users" and "rows" not in own
    counts = {
        (each["attributes"]["hexgate.tool"], each["attributes"]["hexgate.outcome"]): each["value"]
        for each in points(seen, "hexgate.decisions")
    }
    assert counts == {(tool, outcome): 1 for tool, outcome, _ in DECISIONS}
    assert sum(each["count"] for each in points(seen, "hexgate.decision.duration")) == 4


@pytest.mark.parametrize("provider", ["global", "private"])
def test_an_earlier_instrument_call_gives_no_duplicates_and_no_payloads(provider):
    seen = observe("instrumented", provider, "governed")

    check_story(seen)
    assert seen["complaints"] == []
    assert len(named(seen, "invocation")) == 1


@pytest.mark.parametrize("instrumentor", ["absent", "broken"])
def test_without_the_instrumentor_enforcement_and_tracing_go_on(instrumentor):
    seen = observe(instrumentor, "governed", **ADK_CAPTURES_ALL)

    check_story(seen)
    assert seen["logs"]
    assert ["without OpenInference" in each for each in seen["complaints"]] == [True]


@pytest.mark.parametrize("ways", [(), ("instrumented",)])
def test_a_protected_app_is_traced_from_its_first_run(ways):
    seen = observe("hosted", *ways)

    # The host opened its first span before Hexgate was asked anything, but it ends scrubbed.
    check_story(seen | {"started": []})


@pytest.mark.parametrize("ways", [(), ("absent",)])
def test_masked_content_can_be_switched_on(ways):
    seen = observe("governed", *ways, HEXGATE_TRACE_CONTENT="masked", **ADK_CAPTURES_ALL)

    assert CANARY not in json.dumps(seen)
    assert PLAIN in json.dumps(named(seen, "execute_tool login"))
    assert f"{PLAIN} password=[masked]" in json.dumps(named(seen, "execute_tool fail"))


@pytest.mark.parametrize("story", ["governed", "hosted"])
def test_a_provider_that_is_not_the_sdks_gets_decisions_and_none_of_adks_content(story):
    seen = observe("foreign", story, **ADK_CAPTURES_ALL)

    assert ["not the OpenTelemetry SDK's" in each for each in seen["complaints"]] == [True]
    assert len(named(seen, "hexgate.decision")) == 4
    attributes = [span["attributes"] for span in seen["spans"] if span["name"] != "own work"]
    assert CANARY not in json.dumps([attributes, seen["logs"]])


@pytest.mark.parametrize("ways", [(), ("absent",)])
def test_leaving_a_run_early_ends_its_spans_and_leaves_nothing_behind(ways):
    seen = observe("leave_early", *ways)

    assert [each for each in seen["complaints"] if "without OpenInference" not in each] == []
    assert len(seen["started"]) == len(seen["spans"])
    assert [span["parent_id"] for span in seen["spans"]].count(None) == 4
    assert named(seen, "afterwards")[0]["attributes"] == {"input.value": "kept"}


def test_invented_tools_cannot_flood_the_labels_or_crowd_out_real_ones():
    seen = observe("invent_tools")

    counts = Counter(
        {each["attributes"]["hexgate.tool"]: each["value"] for each in points(seen, "hexgate.decisions")}
    )
    assert len(counts) == MAX_DENIED_TOOL_LABELS + 2
    assert (counts["login"], counts.total(), len(named(seen, "hexgate.decision"))) == (1, 301, 301)


@pytest.fixture
def receiver():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(
                (self.path, self.headers["x-team"], self.rfile.read(int(self.headers["content-length"])))
            )
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_the_standard_variables_alone_reach_an_otlp_receiver(receiver):
    url, received = receiver
    settings = {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=sre", "OTEL_SERVICE_NAME": "desk"}

    assert observe("bare", "governed", OTEL_EXPORTER_OTLP_ENDPOINT=url, **settings)["complaints"] == []

    assert {team for _, team, _ in received} == {"sre"}
    traces, metrics = (
        b"".join(x for path, _, x in received if path == f"/v1/{kind}") for kind in ("traces", "metrics")
    )
    assert CANARY.encode() not in traces + metrics
    resources = ExportTraceServiceRequest.FromString(traces).resource_spans
    spans = [span.name for each in resources for scope in each.scope_spans for span in scope.spans]
    assert spans.count("hexgate.decision") == 4
    assert "desk" in str(resources[0].resource)
    assert "hexgate.decision.duration" in str(ExportMetricsServiceRequest.FromString(metrics))


def test_the_standard_variables_reach_a_grpc_receiver():
    pytest.importorskip("opentelemetry.exporter.otlp.proto.grpc")
    import grpc

    received = {}

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            def export(request, context):
                signal = details.method.split(".")[3]
                received[signal] = received.get(signal, b"") + request
                return b""

            return grpc.unary_unary_rpc_method_handler(export)

    server = grpc.server(ThreadPoolExecutor(1), [Handler()])
    url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        seen = observe(
            "bare", "governed", OTEL_EXPORTER_OTLP_ENDPOINT=url, OTEL_EXPORTER_OTLP_PROTOCOL="gRPC"
        )
    finally:
        server.stop(None).wait()

    assert seen["complaints"] == []
    assert str(ExportTraceServiceRequest.FromString(received["trace"])).count('"hexgate.decision"') == 4
    assert "hexgate.decisions" in str(ExportMetricsServiceRequest.FromString(received["metrics"]))
    assert CANARY.encode() not in b"".join(received.values())


def test_exporters_that_are_switched_off_send_nothing(receiver):
    url, received = receiver
    off = {"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "none"}

    assert observe("bare", "governed", OTEL_EXPORTER_OTLP_ENDPOINT=url, **off)["loaded"] == []
    assert received == []
