import pytest

from tkm.api.core import Node
from tkm.pods.scheduling import may_run_on

TAINT = {"key": "virtual-kubelet.io/provider", "value": "azure", "effect": "NoSchedule"}


def node(*taints):
    metadata = {"name": "n", "labels": {"pool": "cpu", "cores": "8"}}
    return Node.model_validate({"metadata": metadata, "spec": {"taints": taints}, "status": {"capacity": {"a/b": "1"}}})


def affinity(*terms):
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


def term(key, operator, *values, source="matchExpressions"):
    return {source: [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, True),
        ({"nodeName": "other"}, False),
        ({"nodeSelector": {"pool": "cpu"}}, True),
        ({"nodeSelector": {"pool": "gpu"}}, False),
        ({"containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]}, False),
        ({"containers": [{"resources": {"limits": {"nvidia.com/gpu": 0, "a/b": 1, "cpu": 1}}}]}, True),
        (affinity(term("pool", "In", "gpu")), False),
        (affinity(term("pool", "In", "gpu"), term("gpu", "DoesNotExist")), True),
        (affinity(term("cores", "Gt", "4")), True),
        (affinity(term("pool", "Lt", "4")), False),
        (affinity(term("metadata.name", "NotIn", "n", source="matchFields")), False),
        (affinity({}), False),
    ],
)
def test_selectors_affinity_and_extended_resources_rule_nodes_out(spec, expected):
    assert may_run_on(spec, node()) is expected


@pytest.mark.parametrize(
    ("taint", "spec", "expected"),
    [
        (TAINT, {}, False),
        (TAINT, {"nodeName": "n"}, True),
        (TAINT | {"effect": "PreferNoSchedule"}, {}, True),
        (TAINT, {"tolerations": [{"operator": "Exists"}]}, True),
        (TAINT, {"tolerations": [{"key": TAINT["key"], "value": "azure"}]}, True),
        (TAINT, {"tolerations": [{"key": TAINT["key"], "value": "other"}]}, False),
        (TAINT, {"tolerations": [{"key": TAINT["key"], "operator": "Exists", "effect": "NoExecute"}]}, False),
    ],
)
def test_taints_rule_a_node_out_unless_they_are_tolerated(taint, spec, expected):
    assert may_run_on(spec, node(taint)) is expected


def test_a_node_without_the_capacity_may_still_serve_a_gpu_through_dra():
    spec, node = {"containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]}, Node(metadata={"name": "n"})
    assert (may_run_on(spec, node), may_run_on(spec, node, {"nvidia.com/gpu"})) == (False, True)
