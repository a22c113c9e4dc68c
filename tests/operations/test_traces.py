"""Traces, as an OTLP receiver gets them."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.conftest import WITH_TOOLS
from tests.harness.processes import clean_env, eventually
from tests.harness.system import KEY, NEW_MODEL, request
from tests.harness.tools import call

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.bodies.append(body)
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                server.spans += [span for scope in resource.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.spans = [], []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


async def test_one_trace_runs_from_the_caller_to_the_webhook_across_a_workers_death(own, collector, receiver):
    otel = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
        "OTEL_BSP_SCHEDULE_DELAY": 50,
    }
    system, api = own(broadcasters=0, **WITH_TOOLS, **otel)
    refused = {"status": 500, "error": {"type": "api_error", "message": "PRIVATE error"}}
    body = request(
        text="PRIVATE answer, which is cut off.",
        delta_chars=8,
        tools=[[call("echo", value="PRIVATE input")]],
        faults=[refused, None, {"kind": "stall", "after_deltas": 1}],
        extra={"system": "PRIVATE prompt"},
    )
    options = {"run_tools": ["echo"], "on_interrupt": "restart", "webhook_url": f"{receiver.url}/PRIVATE"}
    created = await api.create(body, {"traceparent": f"00-{TRACE}-{CALLER}-01"}, customer="ann", **options)

    def named(start):
        return sorted(
            (s for s in collector.spans if s.name.startswith(start)), key=lambda s: s.start_time_unix_nano
        )

    await api.until(created, lambda current: current["text"].count("PRIVATE") == 2)
    await eventually(lambda: len(named("chat")) == 2 and named("execute_tool echo"))
    system.workers[0].kill()
    system.add_worker()
    done = await api.ended(created)
    await eventually(lambda: len(named("chat")) == 4 and named("webhook"))

    (root,) = named("create generation")
    assert root.parent_span_id.hex() == CALLER and {span.trace_id.hex() for span in collector.spans} == {
        TRACE
    }
    assert {span.parent_span_id for span in collector.spans if span != root} == {root.span_id}
    assert len(named("queue wait")) == 3
    assert attributes(named("webhook")[0])["tidewire.generation"] == created["id"]
    assert TRACE in receiver.about(created)[0]["headers"]["traceparent"]
    attempts = [attributes(span) for span in named(f"chat {NEW_MODEL}")]
    assert [each.get("error.type") for each in attempts] == ["api_error", None, "worker_lost_error", None]
    assert sum(each["gen_ai.usage.output_tokens"] for each in attempts) == done["usage"]["output_tokens"]
    assert {(each["tidewire.tenant"], each["tidewire.customer"]) for each in attempts} == {("acme", "ann")}
    for secret in ("PRIVATE", KEY, created["token"]):
        assert secret.encode() not in b"".join(collector.bodies)
    ended = [line for line in system.logs().splitlines() if "attempt ended" in line]
    assert len(ended) == 4 and all('"tenant": "acme", "customer": "ann"' in line for line in ended)


@pytest.mark.parametrize(
    ("variables", "printed"),
    [
        ({}, "False"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9", "OTEL_SDK_DISABLED": "true"}, "False"),
        (
            {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
            "http/protobuf",
        ),
    ],
)
def test_switched_off_it_loads_nothing_and_a_protocol_that_it_lacks_is_named(variables, printed):
    code = (
        "import sys, tidewire_core.service.traces as t; t.start('api'); print('opentelemetry' in sys.modules)"
    )
    ran = subprocess.run(
        [sys.executable, "-c", code], env=clean_env(**variables), capture_output=True, text=True
    )
    assert printed in (ran.stdout + ran.stderr).splitlines()[-1]
