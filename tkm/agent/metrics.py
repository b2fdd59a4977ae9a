"""The agent's own metrics. Tenants choose no label value, so they cannot create new series."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from tkm.caches.misses.causes import CAUSES


class AgentMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"tkm_{name}", description, labels, registry=registry)

        def gauge(name: str, description: str) -> Gauge:
            return Gauge(f"tkm_{name}", description, registry=registry)

        self.mounts = counter(
            "volume_mounts",
            "Volumes published: warm, cold, or absent if the image lacks an optional tree.",
            "result",
            "reason",
        )
        self.compilations = counter("pod_compilations", "What pods compiled into their volumes.", "role", "cause")
        self.compile_seconds = counter("pod_compile_gpu_seconds", "The GPU time that pods spent compiling.", "cause")
        self.pull_bytes = counter("pull_bytes", "Bytes downloaded from registries and mirrors.")
        self.pull_failures = counter("pull_failures", "Pulls that failed.", "reason")
        self.evictions = counter("store_evictions", "Trees evicted to make room.")
        self.collected = counter("collected_entries", "Entries that teachers wrote: whole, or skipped.", "result")
        self.teaching_failures = counter(
            "teaching_failures", "Attempts to send entries to the hub that failed.", "reason"
        )
        self.spooled_bytes = gauge("spooled_bytes", "The size of the entries that are on their way to the hub.")
        self.pull_seconds = Histogram(
            "tkm_pull_duration_seconds",
            "Time to download and unpack a tree.",
            buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300),
            registry=registry,
        )
        self.store_bytes = gauge("store_bytes", "Disk space used by the store's trees.")
        self.store_limit = gauge("store_limit_bytes", "The most disk space that the store's trees may use.")
        self.disk_free = gauge("store_disk_free_ratio", "The share of the store's disk that is free.")
        self.volumes = gauge("volumes", "Volumes that are currently published.")
        self.written = gauge("volume_written_bytes", "Total bytes that pods have written to their volumes.")
        self.over_limit = gauge("volumes_over_limit", "Volumes whose pods have written more than the limit.")
        # Export these series at zero, so that Prometheus sees their first increment as an increase.
        self.mounts.labels("warm", "")
        for reason in ("Incompatible", "PullTimeout", "CacheNotFound"):
            self.mounts.labels("cold", reason)
        for reason in ("RegistryUnavailable", "DiskFull", "StoreFull"):
            self.pull_failures.labels(reason)
        for cause in CAUSES:
            self.compilations.labels("kernel", cause)
            self.compile_seconds.labels(cause)
