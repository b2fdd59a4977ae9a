"""Which workloads a cache's totals name."""

from collections import Counter

import pytest

from tkm.agent.pod import NodePod
from tkm.controllers.cache.savings import _by_owner


@pytest.mark.parametrize(
    ("kind", "name", "owner"),
    [
        ("ReplicaSet", "my-llama-7c9d", "deployment/my-llama"),
        ("ReplicaSet", "by-hand", "replicaset/by-hand"),
        ("Job", "train-7c9d", "job/train-7c9d"),
        (None, None, "pod/alone"),
    ],
)
def test_a_pods_owner_is_named_as_people_name_it(kind, name, owner):
    references = [{"apiVersion": "v1", "kind": kind, "name": name, "uid": "1", "controller": True}] if kind else []
    metadata = {"name": "alone", "labels": {"pod-template-hash": "7c9d"}, "ownerReferences": references}
    assert NodePod.model_validate({"metadata": metadata}).owner == owner


def test_a_new_owner_takes_the_place_of_the_cheapest():
    before = {f"job/{number}": number + 10.0 for number in range(20)}

    after = _by_owner(before, Counter({"by deployment/new": 150, "by job/5": 100, "hits": 3}))

    assert after == {name: each for name, each in before.items() if name != "job/0"} | {
        "deployment/new": 1.5,
        "job/5": 16,
    }
