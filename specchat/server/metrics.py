"""The server's figures, for Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from specchat.decoding.tally import Tally
from specchat.machine import used_memory
from specchat.server.traffic import Traffic

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150)


class Metrics(Collector):
    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self._registry = traffic, CollectorRegistry()
        self._registry.register(self)
        self._first, self._between = (
            Histogram(f"specchat_{name}_seconds", about, buckets=_SECONDS, registry=self._registry)
            for name, about in (
                (
                    "time_to_first_token",
                    "From a request's arrival, its wait in the queue included.",
                ),
                ("time_between_tokens", "The tokens of one round arrive together."),
            )
        )

    def observe(self, tally: Tally) -> None:
        """Take in a reply's latest round."""
        if len(tally.rounds) == 1:
            self._first.observe(tally.rounds[0].elapsed_s)
        for gap in tally.gaps(since=len(tally.rounds) - 1):
            self._between.observe(gap)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        totals, (live, waiting) = self._traffic.totals, self._traffic.load()
        for name, about in (
            ("generated", "Tokens of replies."),
            ("drafted", "Guesses that the target scored."),
            ("tried", "Guesses whose turn came: none before them was rejected."),
            ("accepted", "Guesses that the target accepted."),
        ):
            yield CounterMetricFamily(f"specchat_{name}_tokens", about, totals[name])
        for name, about, value in (
            (
                "acceptance_ratio",
                "Accepted over tried, since the start.",
                totals["accepted"] / max(totals["tried"], 1),
            ),
            ("live_requests", "Requests that hold a slot.", len(live)),
            ("queue_length", "Requests that wait for a slot.", waiting),
            ("memory_bytes", "Resident memory.", used_memory()),
        ):
            yield GaugeMetricFamily(f"specchat_{name}", about, value)
        requests = CounterMetricFamily("specchat_requests", "By how they ended.", labels=["ending"])
        for ending in ("stop", "length", "cancelled", "failed", "refused"):
            requests.add_metric([ending], totals[ending])
        yield requests
