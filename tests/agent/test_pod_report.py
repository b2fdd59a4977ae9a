"""A pod's report and its Events."""

from collections import Counter

import pytest

from tkm.agent.cluster.pod_reports import events_for, pod_report
from tkm.agent.volumes.monitor import MonitoredVolume
from tkm.agent.volumes.record import Volume
from tkm.caches.misses.causes import Miss
from tkm.caches.misses.scanner import Findings

WARM, COLD, ABSENT = {"layers": ("files",)}, {"reason": "PullTimeout"}, {}


def volume(name="a", content=WARM, compiled=0, **state):
    """With `compiled=None`, the volume has not been scanned since the agent restarted."""
    pod = {"pod_name": "pod", "namespace": "team", "pod_uid": "uid", "boot_id": "boot"}
    record = Volume(volume_id=name, target=f"/{name}/mount", attributes={"cacheName": "kernels"}, **pod, **content)
    findings = None if compiled is None else Findings(Counter([Miss("kernel", "matmul", "cause", "detail")] * compiled))
    return MonitoredVolume(record, None, findings, due=0, hit_counter=None, **state)


def reasons_at_each_step(*steps):
    before, reasons = None, []
    for volumes in steps:
        after = pod_report("node", before, volumes)
        reasons.append([reason for reason, _ in events_for(before, after)])
        before = after
    return reasons


def test_the_report_lists_volumes_by_name_and_sums_their_compilations():
    report = pod_report("node", None, [volume("c", ABSENT), volume("b", COLD, 2), volume("a", WARM, 3)])
    assert (report.pod, report.node, report.compiled) == ("pod", "node", 5)
    assert [(each.name, each.state) for each in report.volumes] == [("a", "Warm"), ("b", "Cold"), ("c", "Absent")]


@pytest.mark.parametrize("released", [False, True])
def test_a_pod_is_active_until_its_last_volume_is_released(released):
    assert pod_report("node", None, [volume("a", released=True), volume("b", released=released)]).active != released


def test_a_restart_loses_neither_released_volumes_nor_counts():
    before = pod_report("node", None, [volume("a", compiled=2), volume("b", compiled=3, released=True)])
    assert pod_report("node", before, [volume("a", compiled=None)]) == before


@pytest.mark.parametrize("stopped", ["settled", "released"])
def test_a_warm_pod_gets_one_cache_miss_event_when_it_stops_compiling(stopped):
    done = {stopped: True}
    steps = [volume(settled=True)], [volume(compiled=1)], [volume(compiled=2, **done)], [volume(compiled=3, **done)]
    assert reasons_at_each_step(*steps) == [[], [], ["CacheMiss"], []]


def test_a_cold_pod_gets_no_cache_miss_event():
    assert reasons_at_each_step([volume("a", COLD, 2, settled=True)]) == [[]]


def test_each_volume_gets_one_event_when_it_exceeds_the_limit():
    a, b = volume("a", over_limit=True), volume("b", over_limit=True)
    assert reasons_at_each_step([a, volume("b")], [a, b], [a, b]) == [["VolumeOverLimit"], ["VolumeOverLimit"], []]
