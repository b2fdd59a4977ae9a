"""Tests learning on a default install. No registry holds a cache, and Triton's pods are non-root and `restricted`."""

import base64
import contextlib
import json
import os
import random
import subprocess
from functools import partial
from pathlib import Path

import pytest
import yaml

from e2e.cluster import until
from e2e.learner import LISTEN, from_annotation
from e2e.node import GATEWAY
from e2e.scale_to_zero import warm_after_scaling_to_zero
from e2e.tenant import Tenant
from harness.fakes import vllm_caches
from harness.servers.private_registry import PASSWORD, USER, private_registry
from harness.servers.registry import docker_registry
from harness.workloads import NEW_SHAPE, SIX, run_triton, tkm, tkm_json
from tkm._common.certificates import KeyPair, issue
from tkm.oci.signing.keys import parse_private_key

MATMULS = ["python3", "/files/matmuls.py", "cuda:90"]


def wait_for(tenant, field, value):
    tenant.kubectl("wait", f"--for=jsonpath={{.status.{field}}}={value}", "tkc/kernels", "--timeout=120s")


def test_a_pod_that_ends_at_once_teaches_new_and_running_pods_and_an_empty_hub_is_refilled(cluster, learner):
    learner.labelled_pod("first", cluster.cuda_node, [*MATMULS, SIX])
    assert json.loads(learner.output_of("first"))["hits"] == 0
    wait_for(learner, "learned.entries", 6)

    learner.labelled_pod("second", cluster.hip_node, [*MATMULS, SIX])
    assert json.loads(learner.output_of("second"))["hits"] == 6
    wait_for(learner, "savings.hits", 6)
    assert " first " in until(lambda: learner.explain("second").partition("TAUGHT BY")[2])

    running = learner.labelled("running", cluster.hip_node)
    by_csi = learner.labelled("by-csi", cluster.cuda_node, delivery="csi")
    before = cluster.get("tkcl", f"ns.{learner.name}.kernels")["status"]["hub"]["ca"]
    cluster.kubectl("delete", "pod", "-n", "tkm-system", "-l", "app.kubernetes.io/component=hub", "--wait=false")
    assert learner.compile(by_csi, shapes=f"{SIX},{NEW_SHAPE}")[:2] == (6, 7)
    until(lambda: cluster.get("tkcl", f"ns.{learner.name}.kernels")["status"]["hub"]["ca"] != before)
    wait_for(learner, "learned.entries", 7)
    until(lambda: len(learner.kubectl("exec", running, "--", "ls", "/var/cache/tkm/triton").split()) == 7)
    assert learner.compile(running, shapes=NEW_SHAPE).all_hit


def test_what_was_learned_outlives_every_gpu_node_and_an_upgrade_and_an_editor_can_pull_it(
    cluster, machines, workload_image, tmp_path
):
    with warm_after_scaling_to_zero(cluster, workload_image, lambda: cluster.deploy("after-zero")) as learner:
        learner.kubectl("create", "serviceaccount", "editor")
        editor = f"--serviceaccount={learner.name}:editor"
        learner.kubectl("create", "rolebinding", "editor", "--clusterrole=edit", editor)
        kubeconfig = yaml.safe_load(Path(cluster.kubeconfig).read_text())
        kubeconfig["users"][0]["user"] = {"token": learner.kubectl("create", "token", "editor").strip()}
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        flags = "-n", learner.name, "--kubeconfig", tmp_path / "kubeconfig"
        assert "bind the Role tkm-hub-proxy-role" in tkm("inspect", "tkc/kernels", *flags, status=4).stderr
        cluster.kubectl("create", "rolebinding", learner.name, "-n", "tkm-system", "--role=tkm-hub-proxy-role", editor)

        (workload,) = tkm_json("inspect", "tkc/kernels", *flags)["workloads"]
        tkm("pull", "tkc/kernels", tmp_path / "pulled", *flags)

        assert (workload["pod"], run_triton(tmp_path / "pulled", shapes=SIX)[:2]) == ("first", (6, 6))


@pytest.fixture
def learning_registry(cluster, machines, tmp_path):
    """Installs TKM with a private `learning.repository`, and a pull-through cache as its mirror."""
    home, trust = Path(os.environ["E2E_HOME"]), {"SSL_CERT_FILE": str(cluster.ca_file)}
    authority, mirror = (
        KeyPair(*((home / "ca" / name).read_bytes() for name in ("tls.crt", "tls.key"))),
        f"{GATEWAY}:5001",
    )
    with contextlib.ExitStack() as stack:
        origin = stack.enter_context(private_registry(tmp_path / "origin", "token", GATEWAY, authority))
        upstream = {"remoteurl": f"https://{(host := origin.host)}", "username": USER, "password": PASSWORD}
        stack.enter_context(
            docker_registry(tmp_path / "mirror", mirror, tls=home / "registry-tls", env=trust, proxy=upstream)
        )
        login = f"--docker-server={host}", f"--docker-username={USER}", f"--docker-password={PASSWORD}"
        for secret in (secrets := ("tkm-learning-push", "tkm-learning-pull")):
            cluster.kubectl("create", "secret", "docker-registry", secret, "-n", "tkm-system", *login)
        config = {"learning": {"repository": f"{host}/learned"}, "registries": {"mirrors": {host: [mirror]}}}
        cluster.deploy("with-registry", config=config)
        yield origin
        cluster.deploy("without-registry")
        cluster.kubectl("delete", "secret", "-n", "tkm-system", *secrets)


@pytest.mark.long
def test_with_a_repository_the_hub_stores_nothing_and_a_node_pulls_from_the_mirror_while_no_hub_runs(
    cluster, learning_registry, learner, tmp_path
):
    def repository_in(registry):
        return tmp_path / registry / "data/docker/registry/v2/repositories/learned"

    learner.labelled_pod("first", cluster.cuda_node, [*MATMULS, SIX])
    wait_for(learner, "learned.entries", 6)
    learner.wait_until_taught("first")
    learner.kubectl("wait", "--for=condition=Durable", "tkc/kernels")
    hub = cluster.tkm_pods("hub")[0]["metadata"]["name"]
    assert cluster.kubectl("exec", "-n", "tkm-system", hub, "--", "find", "/var/lib/tkm-hub", "-type", "f") == ""
    segments = cluster.get("tkcl", f"ns.{learner.name}.kernels")["status"]["segments"]
    until(lambda: len(list(repository_in("origin").glob("_manifests/revisions/*/*/link"))) == len(segments) + 1)

    cluster.kubectl("scale", "-n", "tkm-system", "deployment/tkm-hub", "--replicas=0")
    cluster.kubectl("wait", "-n", "tkm-system", "--for=delete", f"pod/{hub}", "--timeout=60s")
    learner.labelled_pod("second", cluster.hip_node, [*MATMULS, SIX])
    assert json.loads(learner.output_of("second"))["hits"] == 6
    layers = {layer["digest"] for each in segments for layer in each["variant"]["layers"]}
    until(lambda: layers <= {each.read_text() for each in repository_in("mirror").glob("_layers/*/*/link")})

    flags, login = ("-n", learner.name, "--kubeconfig", cluster.kubeconfig), learning_registry.env(tmp_path / "docker")
    tkm("pull", "tkc/kernels", tmp_path / "pulled", *flags, env=login)
    assert run_triton(tmp_path / "pulled", shapes=SIX).all_hit
    cluster.kubectl("scale", "-n", "tkm-system", "deployment/tkm-hub", "--replicas=1")


def test_twenty_held_replicas_compile_each_kernel_once(cluster, learner):
    learn = {"serviceAccounts": ["default"], "holdFollowers": "8m"}
    learner.apply("tkm.io/v1alpha1", "TritonKernelCache", "kernels", spec={"learn": learn})
    learner.kubectl("wait", "--for=condition=Learning", "tkc/kernels", "--timeout=60s")
    template = learner.labelled_template("herd", None)
    template["spec"]["containers"][0] |= {
        "command": ["sh", "-c", f"{' '.join(MATMULS)} 0,1 && exec python3 -m http.server 8000 >/dev/null 2>&1"],
        "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 2},
    }
    spec = {"replicas": 20, "selector": {"matchLabels": {"app": "herd"}}, "template": template}
    learner.apply("apps/v1", "Deployment", "herd", spec=spec)

    learner.kubectl("rollout", "status", "deployment/herd", "--timeout=400s")

    runs = [json.loads(line) for line in learner.kubectl("logs", "-l", "app=herd").splitlines()]
    assert sorted(run["hits"] for run in runs) == [0] + [2] * 19


def run_in(tenant, pod, *command):
    tenant.kubectl("wait", "--for=condition=Ready", f"pod/{pod}", "--timeout=240s")
    return tenant.kubectl("exec", pod, "--", *command)


def many_kernels(tenant, pod, count, first=0):
    return json.loads(run_in(tenant, pod, "python3", "/files/many_kernels.py", count, first))["hits"]


@pytest.mark.long
def test_twenty_teachers_lose_nothing_while_tkms_pods_are_killed_and_the_output_serves_elsewhere(cluster, learner):
    key, image = issue("signer").key.decode(), f"{cluster.registry}/learned:latest"
    learner.apply("v1", "Secret", "key", stringData={"cosign.key": key})
    learn = {"serviceAccounts": ["default"]}
    learner.apply("tkm.io/v1alpha1", "TritonKernelCache", "kernels", spec={"learn": learn})
    for number in range(20):
        learner.labelled_pod(f"pod-{number}", learner.nodes[number % 2], LISTEN)
    chance, victims = random.Random(1), ["hub", "agent", "operator"] * 2
    chance.shuffle(victims)
    for number in range(20):
        assert many_kernels(learner, f"pod-{number}", 1, number) == 0
        if number % 3 == 2:
            victim = chance.choice(until(partial(cluster.tkm_pods, victims.pop())))["metadata"]["name"]
            cluster.kubectl("delete", "pod", "-n", "tkm-system", victim, "--grace-period=1", "--wait=false")
    cluster.rolled_out()

    until(lambda: len(run_in(learner, "pod-0", "ls", "/var/cache/tkm/triton").split()) == 20)
    wait_for(learner, "learned.entries", 20)
    assert (
        sum("lostAt" not in each for each in cluster.get("tkcl", f"ns.{learner.name}.kernels")["status"]["segments"])
        <= 8
    )
    assert many_kernels(learner, "pod-0", 20) == 20

    learn["output"] = {"image": image, "signingKey": {"name": "key"}}
    learner.apply("tkm.io/v1alpha1", "TritonKernelCache", "kernels", spec={"learn": learn})
    learner.kubectl("wait", "--for=condition=Exported", "tkc/kernels", "--timeout=120s")
    public = base64.b64encode(parse_private_key(key, "").public.der).decode()
    elsewhere = Tenant(cluster, f"{learner.name}-elsewhere", learner.image)
    elsewhere.cache(image, signers=[{"publicKey": f"-----BEGIN PUBLIC KEY-----\n{public}\n-----END PUBLIC KEY-----"}])
    assert many_kernels(elsewhere, elsewhere.labelled("app", cluster.cuda_node), 20) == 20
    cluster.kubectl("delete", "namespace", elsewhere.name)


def test_only_whole_entries_of_listed_teachers_are_published_and_a_new_epoch_withdraws_them(cluster, learner):
    learner.labelled_pod("teacher", cluster.cuda_node, LISTEN)
    finished = int(run_in(learner, "teacher", "python3", "/files/killed_teacher.py", 200))
    assert 1 < finished < 200, "the kills must fall both before and after a kernel is finished"
    wait_for(learner, "learned.entries", finished)

    learner.kubectl("create", "serviceaccount", "unlisted")
    template = learner.labelled_template("unlisted", cluster.cuda_node, serviceAccountName="unlisted")
    learner.apply("v1", "Pod", "unlisted", **template)
    learner.label = "tkm.io/cache"
    reader = learner.labelled("reader", cluster.hip_node)
    assert many_kernels(learner, "unlisted", 1, 500) == 0
    assert len(until(lambda: run_in(learner, reader, "ls", "/var/cache/tkm/triton")).split()) == finished
    assert many_kernels(learner, reader, 200) == finished
    assert many_kernels(learner, "teacher", 1, 501) == 0
    wait_for(learner, "learned.entries", finished + 1)

    learner.kubectl("patch", "tkc/kernels", "--type=merge", '--patch={"spec": {"learn": {"epoch": 1}}}')
    wait_for(learner, "learned.entries", 0)
    assert many_kernels(learner, learner.labelled("later", cluster.hip_node), 1) == 0


def test_vllms_ranks_from_two_nodes_merge(cluster, learner, tmp_path):
    def run(name, node, archive):
        script = 'cd $VLLM_CACHE_ROOT; sleep 2; [ -z "$FILES" ] || echo $FILES | base64 -d | tar -xm; ls torch_*/*'
        options = {"annotations": {"files": archive}, "env": [from_annotation("FILES")]}
        return learner.output_of(learner.start(name, learner.template(name, ["sh", "-ec", script], node, **options)))

    for rank, node in enumerate((cluster.cuda_node, cluster.hip_node)):
        written = vllm_caches.standalone(root := tmp_path / str(rank)).parent
        written.rename(written.with_name(f"rank_{rank}_0"))
        files = [file.relative_to(root) for file in root.glob("torch_compile_cache/**/*") if file.is_file()]
        archive = base64.b64encode(subprocess.check_output(["tar", "-C", root, "-c", *files])).decode()
        run(f"rank-{rank}", node, archive)
        learner.wait_until_taught(f"rank-{rank}")

    assert run("later", cluster.cuda_node, "").split() == ["rank_0_0", "rank_1_0"]
