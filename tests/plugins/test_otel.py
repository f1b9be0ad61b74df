"""`statekeep_otel`, with the real SDK, against the conventions' own package of names."""

import asyncio
import os
import time

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes.db_attributes import DbSystemNameValues as System
from opentelemetry.semconv.attributes.db_attributes import (
    DB_NAMESPACE,
    DB_OPERATION_NAME,
    DB_SYSTEM_NAME,
)
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE
from opentelemetry.semconv.attributes.server_attributes import SERVER_ADDRESS, SERVER_PORT
from opentelemetry.semconv.metrics.db_metrics import DB_CLIENT_OPERATION_DURATION
from opentelemetry.trace import SpanKind, StatusCode

import statekeep
from statekeep_otel import Telemetry
from support.proxy import proxy_to

PRIVATE = "private-words"


class Collector:
    def __init__(self):
        self._spans, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        traces = TracerProvider(shutdown_on_exit=False)
        traces.add_span_processor(SimpleSpanProcessor(self._spans))
        meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.tracer = traces.get_tracer("app")
        self.on_event = Telemetry(tracer_provider=traces, meter_provider=meters)

    def spans(self):
        spans = self._spans.get_finished_spans()
        return [span for span in spans if span.instrumentation_scope.name == "statekeep"]

    def metrics(self):
        (resource,) = self._reader.get_metrics_data().resource_metrics
        return {metric.name: metric for metric in resource.scope_metrics[0].metrics}


@pytest.fixture
def otel(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
    return Collector()


def test_a_call_is_a_client_span_under_the_callers_and_is_measured(otel, postgres):
    with proxy_to(postgres.port, b"statekeep_write") as proxy:
        uri = proxy.reroute(postgres.new_uri())
        keep = statekeep.open(uri, on_event=otel.on_event)
        with keep, otel.tracer.start_as_current_span("request") as request:
            proxy.lose_reply()
            keep.store.set(PRIVATE, [PRIVATE, os.urandom(5000)])
    (span,) = otel.spans()
    conventional = {
        DB_SYSTEM_NAME: System.POSTGRESQL.value,
        DB_NAMESPACE: f"postgres|{uri.partition('schema=')[2]}",
        DB_OPERATION_NAME: "store.set",
        SERVER_ADDRESS: "127.0.0.1",
        SERVER_PORT: proxy.port,
    }
    written = span.attributes["statekeep.bytes_written"]
    assert dict(span.attributes) == conventional | {
        "statekeep.outcome": "ok",
        "statekeep.bytes_read": 0,
        "statekeep.bytes_written": written,
        "statekeep.retries": 1,
    }
    assert 5000 < written < 5100
    assert (span.name, span.kind) == (f"store.set {conventional[DB_NAMESPACE]}", SpanKind.CLIENT)
    assert span.status.status_code is StatusCode.UNSET
    assert span.parent == request.get_span_context()
    assert request.start_time <= span.start_time < span.end_time

    metrics = otel.metrics()
    duration = metrics.pop(DB_CLIENT_OPERATION_DURATION)
    (point,) = duration.data.data_points
    assert (duration.unit, point.count, dict(point.attributes)) == ("s", 1, conventional)
    assert point.sum == pytest.approx((span.end_time - span.start_time) / 1e9)
    assert {0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10} <= set(point.explicit_bounds)
    assert point.exemplars[0].span_id == span.context.span_id
    counts = {name: metric.data.data_points[0].value for name, metric in metrics.items()}
    assert counts == {"statekeep.bytes_written": written, "statekeep.retries": 1}


def test_concurrent_async_calls_each_go_under_their_own_tasks_span(otel, sqlite_uri):
    async def handle(keep, thread_id):
        with otel.tracer.start_as_current_span("request") as request:
            await keep.checkpointer.asave_state(thread_id, 1)
            await keep.store.akeys()
            await keep.arun(keep.conversation(thread_id).count)
        return request.get_span_context()

    async def main():
        async with await statekeep.aopen(sqlite_uri, on_event=otel.on_event) as keep:
            return await asyncio.gather(*(handle(keep, f"t{n}") for n in range(6)))

    for request in asyncio.run(main()):
        assert [span.name for span in otel.spans() if span.parent == request] == [
            "checkpointer.save_state store.db",
            "store.keys store.db",
            "conversation.count store.db",
        ]


def test_a_failure_has_its_type_and_none_of_its_words(otel):
    keep = statekeep.open("memory://", on_event=otel.on_event).namespace(PRIVATE)
    with pytest.raises(statekeep.ConflictError, match=PRIVATE):
        keep.store.set(PRIVATE, PRIVATE, if_version="other")
    (span,) = otel.spans()
    (point,) = otel.metrics()[DB_CLIENT_OPERATION_DURATION].data.data_points
    assert span.status.status_code is StatusCode.ERROR
    assert span.attributes[ERROR_TYPE] == point.attributes[ERROR_TYPE] == "ConflictError"
    assert (span.name, span.kind) == ("store.set", SpanKind.INTERNAL)
    assert PRIVATE not in span.to_json() + point.to_json()


@pytest.mark.parametrize(
    ("uri", "name", "expected"),
    [
        ("postgres://me@a:1,b:2/app", "app", [System.POSTGRESQL.value, "app", "a", 1]),
        ("encrypted+postgresql://me@[::1]:7", "[::1]:7", ["postgresql", None, "::1", 7]),
        ("postgresql:///app", "app", ["postgresql", "app", None, None]),
        ("postgresql://a/app?schema=agents", "app|agents", ["postgresql", "app|agents", "a", None]),
        ("postgresql://a?schema=agents", "agents", ["postgresql", "agents", "a", None]),
        ("az://box/agents", "box/agents", ["azure.blob", "box/agents", None, None]),
        ("rediss://cache.test/3", "3", [System.REDIS.value, "3", "cache.test", None]),
        ("mongodb://db.test:9/app", "app", [System.MONGODB.value, "app", "db.test", 9]),
        ("dynamodb://table", "table", [System.AWS_DYNAMODB.value, "table", None, None]),
        ("sqlite:///home/me/a%20b.db", "a b.db", [System.SQLITE.value, "a b.db", None, None]),
        ("s3://bucket/agents", "bucket/agents", ["aws.s3", "bucket/agents", None, None]),
    ],
)
def test_each_kind_of_store_is_named_by_the_conventions(otel, uri, name, expected):
    otel.on_event(
        statekeep.Event(
            operation="store.get",
            backend=uri.partition(":")[0].removeprefix("encrypted+"),
            uri=uri,
            started_ns=time.time_ns(),
            duration=0.1,
            bytes_read=0,
            bytes_written=0,
            retries=0,
            outcome="ok",
            error=None,
        )
    )
    (span,) = otel.spans()
    keys = DB_SYSTEM_NAME, DB_NAMESPACE, SERVER_ADDRESS, SERVER_PORT
    assert (span.name, [span.attributes.get(key) for key in keys]) == (
        f"store.get {name}",
        expected,
    )


def test_without_an_sdk_it_does_nothing(caplog):
    keep = statekeep.open("memory://", on_event=Telemetry(), slow_after=300)
    keep.store["k"] = 1
    assert (keep.store["k"], caplog.text) == (1, "")
