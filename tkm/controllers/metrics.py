"""The operator's own metrics. No label takes a value that a tenant chooses."""

from prometheus_client import CollectorRegistry, Counter

from tkm.controllers.trust import MISCONFIGURED
from tkm.oci.signing.verify import REFUSALS


class OperatorMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.verification_failures = Counter(
            "tkm_verification_failures", "Attempts at which an image was not trusted.", ["reason"], registry=registry
        )
        for reason in (*REFUSALS, *MISCONFIGURED):
            self.verification_failures.labels(reason)  # from zero, so that the first failure shows as an increase
