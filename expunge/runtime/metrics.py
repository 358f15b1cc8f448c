"""Prometheus metrics. Labels come from the code's own words, never from a caller."""

import prometheus_client as prometheus

from expunge.errors import InputError
from expunge.runtime.party import Party

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)


class Metrics:
    def __init__(self, party: Party, port: int) -> None:
        registry, host = prometheus.CollectorRegistry(), party.config.metrics_host
        prometheus.ProcessCollector(registry=registry)
        self._calls = prometheus.Counter(
            "expunge_calls", "Calls answered", ["method", "outcome"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "expunge_call_seconds", "Time to answer", ["method"], buckets=_SECONDS, registry=registry
        )
        self._events = prometheus.Counter(
            "expunge_events", "Journal lines", ["event", "state"], registry=registry
        )
        expiry = prometheus.Gauge(
            "expunge_credential_expiry_seconds",
            "When the TLS certificate expires, since 1970",
            registry=registry,
        )
        expiry.set_function(lambda: party.credential.expires.timestamp())
        serial = prometheus.Gauge(
            "expunge_directory_serial", "Which directory is in force", registry=registry
        )
        serial.set_function(lambda: party.directory.serial)
        try:
            self._server, _ = prometheus.start_http_server(port, host, registry)
        except OSError as error:
            raise InputError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
        party.journal.listener = self._count_event

    def count_call(self, method: str, outcome: str, seconds: float) -> None:
        self._calls.labels(method, outcome).inc()
        self._seconds.labels(method).observe(seconds)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _count_event(self, event: str, facts: dict[str, object]) -> None:
        if event != "call":
            self._events.labels(event, facts.get("state", "")).inc()
