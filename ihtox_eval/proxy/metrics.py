"""The metrics for Prometheus. No label holds anything that a client or a model wrote."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from ihtox_eval.proxy.report import Report

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""If this variable is set when prometheus_client is imported, it keeps its values in files."""
_OUTCOMES = (
    *("healthy", "repaired", "ended", "rejected", "stuck", "suspected"),
    *("passed", "failed", "abandoned", "refused", "interrupted"),
)
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


def pid_file(folder: str, worker: int) -> Path:
    return Path(folder, f"{worker}.pid")


class _Workers(Collector):
    """The memory and CPU time of each worker. Their sum would fall when one is replaced."""

    def __init__(self, folder: str, count: int) -> None:
        self._files = [pid_file(folder, worker) for worker in range(count)]

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for worker, file in enumerate(self._files):
            process = ProcessCollector(pid=file.read_text, registry=None)
            for own in process.collect() if file.exists() else ():
                metric = merged.setdefault(own.name, Metric(own.name, own.documentation, own.type))
                for sample in own.samples:
                    metric.add_sample(sample.name, {"worker": str(worker)}, sample.value)
        return merged.values()


class Metrics:
    def __init__(self, workers: int) -> None:
        self._registry = own = CollectorRegistry()
        self._requests = Counter("ihtox_requests", "Requests.", ["outcome"], registry=own)
        self._repairs = Counter("ihtox_repairs", "What the guard did.", ["repair"], registry=own)
        self._unguarded = Counter(
            "ihtox_unguarded", "POST requests that passed unwatched.", ["reason"], registry=own
        )
        self._seconds = Histogram(
            "ihtox_request_seconds", "Time to the last byte.", buckets=_SECONDS, registry=own
        )
        self.running = Gauge(
            "ihtox_requests_running",
            "Requests in progress.",
            registry=own,
            multiprocess_mode="livesum",
        )
        self.unrecorded = Counter(
            "ihtox_transcript_failures", "Requests missing from the transcript.", registry=own
        )
        for outcome in _OUTCOMES:  # Prometheus needs a zero to compute the first rate from
            self._requests.labels(outcome)
        if workers == 1:
            ProcessCollector(registry=own)
        else:
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
            self._registry.register(_Workers(os.environ[SHARED_FOLDER], workers))

    def count(self, report: Report, is_post: bool) -> None:
        self._requests.labels(report.outcome).inc()
        self._seconds.observe(time.monotonic() - report.started)
        for repair in report.record.get("repairs", ()):
            self._repairs.labels(repair).inc()
        if report.why_unguarded and is_post:  # only that makes a model write
            self._unguarded.labels(report.why_unguarded).inc()

    def exposition(self) -> bytes:
        return generate_latest(self._registry)
