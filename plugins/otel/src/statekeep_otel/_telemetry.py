"""From events to spans and metrics."""

from importlib.metadata import version

from opentelemetry import metrics, trace

from statekeep import Event
from statekeep_otel._target import target

# The conventions' own, after two for stores on the same machine.
_BUCKETS = [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10]


class Telemetry:
    """An `on_event` that records a span for each call, under the caller's span, and metrics.

    Without providers it uses the global ones, which may be set later.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        release = version("statekeep-otel")
        self._tracer = trace.get_tracer("statekeep", release, tracer_provider)
        meter = metrics.get_meter("statekeep", release, meter_provider)
        self._duration = meter.create_histogram(
            "db.client.operation.duration",
            unit="s",
            description="Duration of database client operations.",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        )
        self._read = meter.create_counter("statekeep.bytes_read", "By", "Bytes read from a store.")
        self._written = meter.create_counter(
            "statekeep.bytes_written", "By", "Bytes sent to a store."
        )
        self._retries = meter.create_counter(
            "statekeep.retries", "{retry}", "Tries after a failure or a lost race."
        )

    def __call__(self, event: Event) -> None:
        store = target(event.backend, event.uri)
        attributes = store.attributes | {"db.operation.name": event.operation}
        if event.error is not None:
            attributes["error.type"] = event.error
        span = self._tracer.start_span(
            f"{event.operation} {store.name}".rstrip(),
            kind=store.kind,
            start_time=event.started_ns,
            attributes={
                **attributes,
                "statekeep.outcome": event.outcome,
                "statekeep.bytes_read": event.bytes_read,
                "statekeep.bytes_written": event.bytes_written,
                "statekeep.retries": event.retries,
            },
        )
        if event.error is not None:
            # With no description, since an error's message can name a key or a thread.
            span.set_status(trace.StatusCode.ERROR)
        span.end(event.started_ns + round(event.duration * 1e9))
        # So that an exemplar leads to this span.
        context = trace.set_span_in_context(span)
        self._duration.record(event.duration, attributes, context)
        for counter, amount in (
            (self._read, event.bytes_read),
            (self._written, event.bytes_written),
            (self._retries, event.retries),
        ):
            if amount:
                counter.add(amount, attributes, context)
