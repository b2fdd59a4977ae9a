"""The operator's metrics. Tenants choose only the names of caches, and of 20 workloads in each."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tkm.api.cache import AnyCache
from tkm.controllers.cache.trust import MISCONFIGURED
from tkm.oci.signing.verify import REFUSALS

_STATES: dict[str, Callable[[AnyCache], bool]] = {
    "ready": lambda cache: cache.holds("Ready"),
    "not_ready": lambda cache: not cache.holds("Ready"),
    "unresolved": lambda cache: not cache.holds("Resolved"),
    "not_up_to_date": lambda cache: not cache.holds("UpToDate"),
    "degraded": lambda cache: cache.holds("Degraded"),
    "suspect": lambda cache: cache.holds("Suspect"),
    "healed": lambda cache: any(each.state == "Healed" for each in (cache.status.trials if cache.status else ())),
}
_SAVINGS = {
    "hits": ("tkm_cache_hits", "Kernels, graphs and modules that pods loaded from the cache."),
    "misses": ("tkm_cache_misses", "Kernels, graphs and modules that the cache's pods compiled."),
    "gpu_seconds": ("tkm_cache_saved_gpu_seconds", "An estimate of the GPU time that the cache's hits saved."),
    "seconds": (
        "tkm_cache_saved_seconds",
        "An estimate of the time that the cache's hits saved, with or without GPUs.",
    ),
    "compile_gpu_seconds": (
        "tkm_cache_compile_gpu_seconds",
        "An estimate of the GPU time that the cache's misses took.",
    ),
}


class OperatorMetrics:
    def __init__(self, registry: CollectorRegistry, caches: Callable[[], Iterable[AnyCache]]) -> None:
        self.verification_failures = Counter(
            "tkm_verification_failures",
            "Attempts in which an image failed verification.",
            ["reason"],
            registry=registry,
        )
        for reason in (*REFUSALS, *MISCONFIGURED):
            self.verification_failures.labels(reason)  # Start at zero, so that the first failure is an increase.
        self.caches = Gauge("tkm_caches", f"Caches in each state: {', '.join(_STATES)}.", ["state"], registry=registry)
        for state, holds in _STATES.items():
            self.caches.labels(state).set_function(partial(_count, caches, holds))
        registry.register(_SavingsCollector(caches))


class _SavingsCollector(Collector):
    """Reads the totals from the caches' statuses, so that every replica serves the same values."""

    _labelnames = ("cache_namespace", "cache")

    def __init__(self, caches: Callable[[], Iterable[AnyCache]]) -> None:
        self._caches = caches
        self._highest: dict[tuple[str, str], float] = {}
        """A total falls a little when a hit is taken back, which Prometheus would read as a restart from zero."""

    def collect(self) -> Iterator[Metric]:
        totals = [(each, each.status.savings) for each in self._caches() if each.status and each.status.savings]
        self._highest = {
            (uid, field): max(getattr(savings, field), self._highest.get((uid, field), 0))
            for uid, savings in ((cache.metadata.uid, savings) for cache, savings in totals)
            for field in _SAVINGS
        }
        for field, (name, description) in _SAVINGS.items():
            family = CounterMetricFamily(name, description, labels=self._labelnames)
            for cache, _ in totals:
                family.add_metric([cache.key.namespace or "", cache.key.name], self._highest[cache.metadata.uid, field])
            yield family
        about = "An estimate of the GPU time that the pods of one owner have spent compiling."
        owners = GaugeMetricFamily("tkm_workload_compile_gpu_seconds", about, labels=(*self._labelnames, "workload"))
        for cache, savings in totals:
            for owner, seconds in savings.compile_gpu_seconds_by_owner.items():
                owners.add_metric([cache.key.namespace or "", cache.key.name, owner], seconds)
        yield owners


def _count(caches: Callable[[], Iterable[AnyCache]], is_in_state: Callable[[AnyCache], bool]) -> int:
    return sum(map(is_in_state, caches()))
