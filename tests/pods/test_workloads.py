"""Which differences between two pods' specs make them different workloads."""

import pytest

from harness.fakes.gang_pods import CONTROLLERS, pytorch_job
from tkm.caches.learnable import denials_of, denied_key
from tkm.kube import ObjectMeta
from tkm.pods.gangs import gang_of
from tkm.pods.workloads import differences, spec_factors, without_ignored


def factors(name="pod", labels=(), annotations=(), claim="data", **container):
    metadata = ObjectMeta(name=name, labels=dict(labels), annotations=dict(annotations))
    spec = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}
    return spec_factors(metadata, spec, {"volumeMounts": [{"name": "data", "mountPath": "/data"}], **container})


def gpus(count):
    return {"resources": {"limits": {"nvidia.com/gpu": count}}}


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"args": ["7"]}, ["args"]),
        ({"command": ["serve"]}, ["command"]),
        ({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]}, ["env:A"]),
        ({"env": [{"name": "RANK", "value": "1"}]}, ["env:RANK"]),
        ({"envFrom": [{"configMapRef": {"name": "c"}}]}, ["envFrom"]),
        ({"claim": "other"}, ["claim:/data"]),
        ({"annotations": {"checksum/config": "1", "note": "1"}}, ["annotation:checksum/config"]),
        (gpus(4), ["gpus"]),
        ({"name": "other", "labels": {"a": "b"}, "readinessProbe": {}, "resources": {"limits": {"cpu": 2}}}, []),
        ({"env": [{"name": "NEW_CACHE_DIR", "value": "/var/cache/tkm/new"}]}, []),
    ],
)
def test_a_difference_is_named_as_learn_ignore_takes_it(change, names):
    assert differences(factors(), factors(**change)) == names
    assert without_ignored(factors(), names) == without_ignored(factors(**change), names)


def test_eight_gpus_differ_from_four_and_ignore_takes_types_and_patterns_but_never_the_hardware():
    assert factors(**gpus(8)) != factors(**gpus(4))
    every = dict.fromkeys(("gpu", "cpu", "envFrom", "env:RUN_ID", "env:MODEL"), "")
    assert list(without_ignored(every, ["env:RUN_*"])) == ["gpu", "cpu", "envFrom", "env:MODEL"]
    assert list(without_ignored(every, ["env", "gpu"])) == ["gpu", "cpu", "envFrom"]


@pytest.mark.parametrize("shape", CONTROLLERS)
def test_a_controllers_pods_are_one_workload_across_runs_and_one_gang_in_each_run(shape):
    def gang(run, rank):
        pod = shape(run, rank)
        return gang_of(ObjectMeta(labels=pod["labels"], annotations=pod["annotations"]), pod)

    assert factors(**shape("first", 0)) == factors(**shape("first", 1)) == factors(**shape("second", 1))
    assert gang("first", 0) == gang("first", 1) != gang("second", 0)


def test_the_number_of_ranks_matters_and_a_stateful_sets_own_claims_do_not():
    assert factors(**pytorch_job("run", 0, size=2)) != factors(**pytorch_job("run", 0, size=4))
    assert factors("llm-0", claim="data-llm-0") == factors("llm-1", claim="data-llm-1")


@pytest.mark.parametrize("form", ["{}", " {}\n", '"{}",', "{}/", "triton/{}", "/var/cache/tkm/triton/{}/add.cubin"])
def test_a_denied_key_matches_however_it_was_pasted(form):
    key = "AB2C" * 13
    for pasted in (form.format(key), form.format(key.lower())):
        assert denials_of(f"{key}/add.cubin", [denied_key(pasted)])
        assert not denials_of(f"{key[::-1]}/add.cubin", [denied_key(pasted)])
