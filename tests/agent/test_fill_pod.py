"""What the agent reads from a pod that asks for its emptyDirs to be filled."""

import json
from pathlib import Path

import pytest

from tkm.agent.fill.pod import fill_requests
from tkm.agent.pod import NodePod
from tkm.agent.volumes.request import BadRequest

VOLUMES = [{"name": "plain", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": "claim"}]


def requests(annotation, **spec):
    text = annotation if isinstance(annotation, str) else json.dumps(annotation)
    metadata = {"name": "p", "namespace": "n", "uid": "u", "annotations": {"tkm.io/fill-volumes": text}}
    return fill_requests(
        NodePod.model_validate({"metadata": metadata, "spec": {"volumes": VOLUMES, **spec}}), Path("/k")
    )


def limited(*sizes):
    return [{"resources": {"limits": {"ephemeral-storage": size} if size else {}}} for size in sizes]


def test_a_request_is_for_the_pods_own_namespace_and_never_makes_the_agent_wait_for_ever():
    claims = {"cacheName": "c", "required": "true", "csi.storage.k8s.io/pod.namespace": "other"}
    (request,) = requests({"plain": claims})
    assert (request.namespace, request.required) == ("n", False)
    assert request.target == Path("/k/pods/u/volumes/kubernetes.io~empty-dir/plain")


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ("", "not a JSON object"),
        ("[" * 5000, "not a JSON object"),
        ({"plain": {"cacheName": 1}}, "not a JSON object"),
        ({"plain": {}}, "needs cacheName"),
        ({"shm": {"cacheName": "c"}}, "no emptyDir on disk named shm"),
        ({"claim": {"cacheName": "c"}}, "no emptyDir on disk named claim"),
        ({"../../other": {"cacheName": "c"}}, "no emptyDir on disk named ../"),
        ({str(number): {} for number in range(65)}, "more than 64 volumes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_invalid_annotation_is_refused_with_its_cause(annotation, cause):
    with pytest.raises(BadRequest, match=cause):
        requests(annotation)


@pytest.mark.parametrize(
    ("spec", "room"),
    [
        ({"containers": limited("1Ki", None, "3Ki")}, 2048),
        ({"containers": limited(None), "initContainers": limited("2Ki")}, 1024),
        ({"containers": limited("1Gi"), "volumes": [{"name": "plain", "emptyDir": {"sizeLimit": "1k"}}]}, 500),
    ],
)
def test_copies_get_half_of_the_lowest_limit(spec, room):
    assert requests({"plain": {"cacheName": "c"}}, **spec)[0].room_for_copies == room


@pytest.mark.parametrize(
    ("policy", "exit_codes", "has_ended"),
    [
        ("Never", [], False),
        ("Never", [0, None], False),
        ("Never", [0, 1], True),
        ("OnFailure", [0, 1], False),
        ("OnFailure", [0], True),
        ("Always", [0], False),
    ],
)
def test_a_pod_has_ended_once_no_container_will_run_again(policy, exit_codes, has_ended):
    states = [{"running": {}} if code is None else {"terminated": {"exitCode": code}} for code in exit_codes]
    status = {"containerStatuses": [{"name": f"c{at}", "state": state} for at, state in enumerate(states)]}
    spec = {"restartPolicy": policy, "containers": [{"name": f"c{at}"} for at in range(len(states))]}
    pod = NodePod.model_validate({"metadata": {}, "spec": spec, "status": status})
    assert pod.has_ended is has_ended
