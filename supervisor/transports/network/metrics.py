"""Prometheus metrics. Labels come from closed sets (tools, outcomes, phases, pools, tokens), never from a caller."""

from collections import Counter as Tally
from collections.abc import Iterator, Sized

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from keepline.protocol.catalogue import TOOLS
from keepline.protocol.status import Share
from keepline.supervisor import VERSION
from keepline.supervisor.access.audit.records import AuditRecord
from keepline.supervisor.access.caller import Caller
from keepline.supervisor.core import Core

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)


class Metrics(Collector):
    def __init__(self, core: Core, connections: Sized) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._core = core
        self._connections = connections
        self._shares: list[Share] = []
        self._registry = registry = CollectorRegistry()
        self._calls = Counter("keepline_calls", "Calls that have ended.", ["tool", "outcome"], registry=registry)
        self._durations = Histogram(
            "keepline_call_duration_seconds", "How long calls took.", ["tool"], registry=registry, buckets=_BUCKETS_S
        )
        registry.register(self)
        ProcessCollector(registry=registry)

    def count(self, call: AuditRecord) -> None:
        tool = call.tool if call.tool in TOOLS else "other"
        self._calls.labels(tool, call.outcome).inc()
        self._durations.labels(tool).observe(call.duration_s)

    async def render(self, reader: Caller) -> bytes:
        """A token is told of its own share only, unless its role sees all."""
        self._shares = await self._core.shares.seen_by(reader)
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        core, pools = self._core, {"sqlite": self._core.sqlite, "text": self._core.text, "grep": self._core.grep}
        about = GaugeMetricFamily("keepline_info", "The release and the node.", labels=["version", "node"])
        about.add_metric([VERSION, core.config.keys.server.node or ""], 1)
        sessions = GaugeMetricFamily("keepline_sessions", "Telnet sessions.", labels=["phase"])
        phases = Tally(session.phase for session in core.registry.sessions.values())
        for phase in ("active", "reconnecting", "inactive"):
            sessions.add_metric([phase], phases[phase])
        restarts = CounterMetricFamily("keepline_worker_restarts", "Workers that died or hung.", labels=["kind"])
        restarts.add_metric(["telnet"], core.restarts)
        workers = GaugeMetricFamily("keepline_pool_workers", "The pools' processes.", labels=["pool", "state"])
        for name, pool in pools.items():
            restarts.add_metric([name], pool.crashes)
            busy = sum(job is not None for job in pool.workers.values())
            workers.add_metric([name, "busy"], busy)
            workers.add_metric([name, "idle"], len(pool.workers) - busy)
        yield from (about, sessions, restarts, workers)
        used = GaugeMetricFamily("keepline_share_used", "What a token holds.", labels=["token", "resource"])
        allowed = GaugeMetricFamily("keepline_share_allowed", "What it may hold now.", labels=["token", "resource"])
        for share in self._shares:
            for resource in share.used.__struct_fields__:
                used.add_metric([share.token, resource], getattr(share.used, resource))
                allowed.add_metric([share.token, resource], getattr(share.allowed, resource))
        yield from (used, allowed)
        dropped_bytes = core.registry.dropped_bytes
        yield CounterMetricFamily("keepline_dropped_bytes", "Output that full buffers lost unread.", dropped_bytes)
        yield GaugeMetricFamily("keepline_audit_failing", "1 while changes are refused.", bool(core.audit.fault))
        yield CounterMetricFamily("keepline_audit_lost", "Audit lines that could not be kept.", core.audit.lost)
        yield GaugeMetricFamily("keepline_calls_in_flight", "Calls in progress.", sum(core.token_calls.values()))
        yield GaugeMetricFamily("keepline_connections", "Open HTTP and WebSocket connections.", len(self._connections))
