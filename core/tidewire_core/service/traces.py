"""OpenTelemetry traces, set up by its standard `OTEL_*` variables.

A create stores the `traceparent` of its own span in the generation's plan. Every later span is a child of
that one, whichever process makes it, so a trace needs nothing that could die with a worker. With no endpoint
the SDK isn't even imported, no plan has a trace, and each function here returns at once.

Spans hold names, ids and counts. They never hold a prompt, an answer or an error's message.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from tidewire.errors import SetupError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Span

Kind = Literal["INTERNAL", "SERVER", "CLIENT"]
Attributes = Mapping[str, Any]  # A value of None is left out.

_FLUSH_MS = 3000

_provider: "TracerProvider | None" = None


def _variable(name: str) -> str:
    """The exporter's variables each have a form for traces alone, which wins."""
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
        f"OTEL_EXPORTER_OTLP_{name}", ""
    )


def start(service: str) -> None:
    """The provider isn't made the global one, which is left to the code of a worker's tools."""
    global _provider
    switched_off = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if switched_off or os.environ.get("OTEL_TRACES_EXPORTER") == "none" or not _variable("ENDPOINT").strip():
        return
    if _variable("PROTOCOL").strip() not in ("", "http/protobuf"):
        raise SetupError("OTEL_EXPORTER_OTLP_PROTOCOL: traces go as http/protobuf, usually to port 4318")

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": f"tidewire-{service}"}).merge(OTELResourceDetector().detect())
    _provider = TracerProvider(resource=resource)
    _provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))


def flush() -> None:
    """Send the spans that are still held. It blocks, so call it only as the process stops."""
    if _provider:
        _provider.force_flush(_FLUSH_MS)


def is_traced(trace: str | None) -> bool:
    return trace is not None and _provider is not None


def of_create(headers: Mapping[str, str], attributes: Attributes) -> contextlib.AbstractContextManager[None]:
    """The span of a create, under the caller's `traceparent` if there is one. `current()` gives its own."""
    if _provider is None:
        return contextlib.nullcontext()
    return _live(_begin(headers.get("traceparent", ""), "create generation", "SERVER", attributes))


def span(
    trace: str | None, name: str, attributes: Attributes, kind: Kind = "INTERNAL"
) -> contextlib.AbstractContextManager[None]:
    """A span around some work. Any that the work makes itself, as a tool may, are its children."""
    if trace is None or _provider is None:
        return contextlib.nullcontext()
    return _live(_begin(trace, name, kind, attributes))


def record(
    trace: str | None,
    name: str,
    attributes: Attributes,
    *,
    began: float,
    ended: float,
    kind: Kind = "INTERNAL",
    error: str | None = None,
) -> None:
    """A span for something that is over. Times are in seconds since the epoch, and `error` is a type."""
    if trace is None or _provider is None:
        return
    made = _begin(trace, name, kind, attributes, int(began * 1e9))
    if error:
        _mark_failed(made, error)
    made.end(int(max(began, ended) * 1e9))


def note(attributes: Attributes, *, error: str | None = None) -> None:
    """Add to the current span."""
    if _provider is None:
        return
    from opentelemetry.trace import get_current_span

    get_current_span().set_attributes(_given(attributes))
    if error:
        _mark_failed(get_current_span(), error)


def current() -> str | None:
    """The current span's `traceparent`, for a plan or an outgoing header."""
    if _provider is None:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers.get("traceparent")


def _begin(parent: str, name: str, kind: Kind, attributes: Attributes, began_ns: int | None = None) -> "Span":
    from opentelemetry.trace import SpanKind
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    assert _provider
    context = TraceContextTextMapPropagator().extract({"traceparent": parent})
    tracer = _provider.get_tracer("tidewire")
    return tracer.start_span(name, context, SpanKind[kind], _given(attributes), start_time=began_ns)


@contextlib.contextmanager
def _live(made: "Span") -> Iterator[None]:
    from opentelemetry.trace import use_span

    # An exception's message can quote a request, so only its type is kept.
    with use_span(made, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except BaseException as error:
            _mark_failed(made, getattr(error, "type", type(error).__name__))
            raise


def _mark_failed(made: "Span", error: str) -> None:
    from opentelemetry.trace import StatusCode

    made.set_attribute("error.type", error)
    made.set_status(StatusCode.ERROR)


def _given(attributes: Attributes) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
