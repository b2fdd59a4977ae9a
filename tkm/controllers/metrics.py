"""The operator's own metrics. No label takes a value that a tenant chooses."""

from collections.abc import Callable, Iterable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge

from tkm.api._cache import AnyCache
from tkm.controllers.trust import MISCONFIGURED
from tkm.oci.signing.verify import REFUSALS

_STATES: dict[str, Callable[[set[str]], bool]] = {
    "ready": lambda true: "Ready" in true,
    "not_ready": lambda true: "Ready" not in true,
    "unresolved": lambda true: "Resolved" not in true,
    "degraded": lambda true: "Degraded" in true,
}


class OperatorMetrics:
    def __init__(self, registry: CollectorRegistry, caches: Callable[[], Iterable[AnyCache]]) -> None:
        self.verification_failures = Counter(
            "tkm_verification_failures", "Attempts at which an image was not trusted.", ["reason"], registry=registry
        )
        for reason in (*REFUSALS, *MISCONFIGURED):
            self.verification_failures.labels(reason)  # from zero, so that the first failure shows as an increase
        self.caches = Gauge("tkm_caches", "Caches in each state.", ["state"], registry=registry)
        for state, holds in _STATES.items():
            self.caches.labels(state).set_function(partial(_count, caches, holds))


def _count(caches: Callable[[], Iterable[AnyCache]], holds: Callable[[set[str]], bool]) -> int:
    conditions = (cache.status.conditions if cache.status else () for cache in caches())
    return sum(holds({condition.type for condition in each if condition.holds}) for each in conditions)
