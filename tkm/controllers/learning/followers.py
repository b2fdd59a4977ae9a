"""Decides which pods that `learn.holdFollowers` has gated may start. It does no I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple


class Replica(NamedTuple):
    name: str
    workload: str
    """A hash of what the pod's spec says about its workload. Pods with the same one compile the same kernels."""
    age: float
    is_gated: bool
    has_taught: bool
    """True if the pod is Ready, and all that it compiled has been published."""


class Release(NamedTuple):
    pods: list[str]
    warmed: list[str]
    """The workloads whose later pods need no gate."""
    check_in: float | None
    """The seconds until the next pod's time is up."""


def release(replicas: Iterable[Replica], timeout: float, warmed: Collection[str]) -> Release:
    """`replicas` has the pods that have not ended. With a `timeout` of 0, every pod is released."""
    by_workload = defaultdict[str, list[Replica]](list)
    for replica in sorted(replicas, key=lambda each: (-each.age, each.name)):
        by_workload[replica.workload].append(replica)
    pods, now_warm, waits = list[str](), list[str](), list[float]()
    for workload, group in by_workload.items():
        if timeout and workload not in warmed and any(each.has_taught for each in group):
            now_warm.append(workload)
        has_leader = not all(each.is_gated for each in group)
        for replica in (each for each in group if each.is_gated):
            if workload in (*warmed, *now_warm) or replica.age >= timeout or not has_leader:
                pods.append(replica.name)
                has_leader = True
            else:
                waits.append(timeout - replica.age)
    return Release(pods, now_warm, min(waits, default=None))
