"""What Kueue 0.19 concludes from a Job's status."""


def pods_ready(job):
    """Returns whether Kueue would set PodsReady on the Job's Workload. Without it, Kueue evicts the Job in time."""
    spec, status = job["spec"], job["status"]
    succeeded = status.get("succeeded", 0) + len(status.get("uncountedTerminatedPods", {}).get("succeeded", ()))
    return succeeded + status.get("ready", 0) >= min(spec["parallelism"], spec["completions"])
