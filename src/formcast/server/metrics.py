"""The figures that `/metrics` gives to Prometheus."""

from collections.abc import Iterator, Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from formcast.api import Usage
from formcast.models import Model

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)
_ENGINE = (
    ("running", GaugeMetricFamily, "Rows in the last forward pass."),
    ("waiting", GaugeMetricFamily, "Rows that wait for a place, or for their reader."),
    ("cached_tokens", GaugeMetricFamily, "Tokens in the key-value cache."),
    ("cache_tokens", GaugeMetricFamily, "The most tokens that the cache may hold."),
    ("forward_passes", CounterMetricFamily, "Forward passes."),
    ("computed_tokens", CounterMetricFamily, "Tokens that the model has read."),
)


class Metrics:
    def __init__(self, models: Sequence[Model]) -> None:
        self.registry = registry = CollectorRegistry()
        counter = partial(Counter, namespace="formcast", registry=registry)
        gauge = partial(Gauge, namespace="formcast", registry=registry)
        timer = partial(Histogram, namespace="formcast", registry=registry, buckets=_SECONDS)
        self.requests = counter("requests", "Requests that have ended.", ["route", "status"])
        self.open_requests = gauge("open_requests", "Requests that are running or waiting.")
        self.request_seconds = timer("request_seconds", "From arrival to the end.", ["route"])
        self.first_token_seconds = timer("first_token_seconds", "From the body to the first text.")
        self.outputs = counter("outputs", "Outputs that have ended.", ["finish_reason"])
        self._tokens = counter("tokens", "Tokens of finished requests.", ["kind"])
        registry.register(_EngineCollector(models))
        ProcessCollector(registry=registry)

    def count_tokens(self, usage: Usage) -> None:
        for kind in ("prompt", "cached", "output", "forced", "drafted"):
            self._tokens.labels(kind).inc(getattr(usage, f"{kind}_tokens"))


class _EngineCollector(Collector):
    """Adds up the models' `stats()` at each scrape."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._models = models

    def collect(self) -> Iterator[Metric]:
        stats = [model.stats() for model in self._models]
        for field, kind, meaning in _ENGINE:
            yield kind(f"formcast_engine_{field}", meaning, sum(getattr(it, field) for it in stats))
