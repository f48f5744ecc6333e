"""What the proxy counts. No label holds anything that a client or a model wrote."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

OUTCOMES = (
    *("healthy", "repaired", "ended", "rejected", "stuck"),
    *("passed", "failed", "abandoned", "refused"),
)
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("ihtox_requests", "Requests.", ["outcome"], registry=own)
        self.repairs = Counter("ihtox_repairs", "What the guard did.", ["repair"], registry=own)
        self.unguarded = Counter(
            "ihtox_unguarded", "POST requests that passed unwatched.", ["reason"], registry=own
        )
        self.running = Gauge("ihtox_requests_running", "Requests in progress.", registry=own)
        self.seconds = Histogram(
            "ihtox_request_seconds", "Time to the last byte.", buckets=_SECONDS, registry=own
        )
        for outcome in OUTCOMES:  # a rate needs the zero before the first
            self.requests.labels(outcome)
