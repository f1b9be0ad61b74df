"""OpenTelemetry spans and metrics: `statekeep.open(uri, on_event=Telemetry())`."""

from statekeep_otel._telemetry import Telemetry

__all__ = ["Telemetry"]
