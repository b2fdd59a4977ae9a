"""Learning, with a real operator, hub and agents. These tests act as the kubelet, and e2e uses real ones."""

import asyncio
import base64
import json
import os
import random
import shutil

import aiohttp
import pytest

from harness.fakes import vllm_caches
from harness.servers.daemons import hub_token
from harness.servers.learning import run_many_kernels
from harness.servers.registry import crane
from harness.workloads import NEW_SHAPE, SIX, run_triton, tkm, tkm_json
from tkm._common.certificates import issue
from tkm._common.tls import client_context
from tkm.api import TritonKernelCache, TritonKernelCacheCluster, TritonKernelCacheReport
from tkm.api.core import Node, Secret
from tkm.api.hub import API, DESCRIPTION_HEADER, MAX_UPLOAD_BYTES
from tkm.kube import Invalid, ObjectMeta
from tkm.oci.signing.keys import parse_private_key
from tkm.testing import eventually

KERNELS = 20


def run_many(cache):
    return run_many_kernels(cache, KERNELS)


async def test_what_one_pod_compiles_hits_in_running_and_new_pods_on_another_node(rig, fleet):
    await fleet.start()
    teacher = await fleet.pod("teacher", "node-1")
    running = await fleet.pod("running", "node-2", label="cache")
    assert run_triton(teacher.path).hits == 0
    await fleet.end(teacher)

    status = await fleet.learned(2)
    await eventually(lambda: len(running.entries()) == 2)
    assert run_triton(running.path, shapes=f"0,1,{NEW_SHAPE}")[:2] == (2, 3)
    later = await fleet.pod("later", "node-2")
    assert len(later.entries()) == 2

    report = await fleet.report(running, lambda report: report.compiled)
    assert [miss.cause for miss in report.volumes[0].compilations.misses] == ["NewShape"]
    flags = "-n", rig.namespace, "--kubeconfig", rig.control_plane.kubeconfig
    await fleet.report(later, lambda report: report.volumes[0].learned)
    assert "got 2 learned entries, and teaches its cache" in tkm("explain", "later", *flags).stdout
    assert {each.type: each.reason for each in status.conditions if each.holds} == {
        "Resolved": "NoImage",
        "Ready": "Learning",
        "UpToDate": "Learning",
        "Learning": "Learning",
    }
    await fleet.report(running, lambda report: report.volumes[0].hits.count == 2)
    taught = tkm_json("explain", "running", *flags)["volumes"][0]["hits"]["taught"]
    assert {(each["name"], each["pod"], each["node"], each["image"]) for each in taught} == {
        ("matmul", "teacher", "node-1", teacher.image_id)
    }
    assert {each["key"] for each in taught} == later.entries()
    await fleet.end(running)
    savings = (await fleet.status(lambda status: (status.savings.hits, status.savings.misses) == (2, 3))).savings
    assert savings.gpu_seconds == pytest.approx(sum(each["seconds"] for each in taught), abs=0.01)
    assert savings.gpu_seconds > 0
    assert f"{rig.namespace}/kernels 2 40%" in " ".join(tkm("status", *flags).stdout.split())
    assert fleet.operator.metric("tkm_cache_hits_total", cache="kernels") == 2
    await fleet.spools_are_empty()
    assert fleet.agents["node-2"].metric("tkm_collected_entries_total") == 0, "a pod that only reads has taught"
    assert await rig.events("ColdStart") == []


async def test_learned_entries_lie_over_an_image_and_can_be_withdrawn(rig, fleet, kernels):
    rig.push()
    await fleet.start(nodes=1)
    await rig.delivered(await rig.apply(learn={"serviceAccounts": ["default"]}))
    teacher, unlisted = await fleet.pod("teacher", "node-1"), await fleet.pod("unlisted", "node-1", account="other")
    of_image = teacher.entries()
    unlisted.write(kernels[0])
    await fleet.end(unlisted)
    bad, good = (teacher.write(kernel) for kernel in kernels[1:3])
    await fleet.learned(2)

    await fleet.change(deny=[bad])
    await fleet.learned(1)
    second = await fleet.pod("second", "node-1")
    assert second.entries() == {*of_image, good}
    assert run_triton(second.path).all_hit
    second.write(kernels[1])

    size = (await fleet.learned(1)).learned.bytes
    await fleet.change(maxSize=f"{size * 1.5 / 1000:.0f}k")
    newest = teacher.write(kernels[3])
    await eventually(lambda: newest in second.entries())
    await fleet.learned(1)

    await fleet.change(epoch=1)
    await fleet.learned(0)
    with pytest.raises(Invalid, match="cannot be lowered"):
        await fleet.change(epoch=None)
    await fleet.report(teacher, lambda report: not report.volumes[0].teaches)
    teacher.write(kernels[4])
    await fleet.end(teacher)
    third = await fleet.pod("third", "node-1")
    assert third.entries() == of_image
    only = third.write(kernels[5])
    await fleet.learned(1)
    assert (await fleet.pod("fourth", "node-1")).entries() == {*of_image, only}

    await rig.client.patch(await fleet.cache(), {"spec": {"learn": None}})
    leftovers = fleet.hub.data / "caches", fleet.agents["node-1"].store / "learned"
    await eventually(lambda: not any(map(os.listdir, leftovers)))


@pytest.mark.slow
async def test_twenty_pods_lose_nothing_while_every_program_is_killed_and_the_hub_comes_back_empty(fleet, kernels):
    await fleet.start()
    chance = random.Random(1)
    programs = [fleet.hub, fleet.operator, *fleet.agents.values()] * 2
    chance.shuffle(programs)
    pods = [await fleet.pod(f"pod-{number}", f"node-{number % 2 + 1}") for number in range(KERNELS)]
    for number, (pod, kernel) in enumerate(zip(pods, kernels, strict=True)):
        pod.write(kernel)
        if chance.random() < 0.5:
            await fleet.end(pod)
        if number % 2 and programs:
            (victim := programs.pop()).kill()
            if victim is fleet.hub:
                shutil.rmtree(fleet.hub.data)
            victim.start()
    await fleet.learned(KERNELS)
    assert sum(not each.lost_at for each in (await fleet.learning()).status.segments) <= 8

    await fleet.spools_are_empty()
    before = (await fleet.learning()).status.hub.ca
    fleet.hub.kill()
    shutil.rmtree(fleet.hub.data)
    assert run_many((await fleet.pod("while-down", "node-1")).path) == KERNELS
    fleet.hub.start()

    async def refilled():
        status = (await fleet.learning()).status
        return status.hub.ca != before and sum(each.entries for each in status.segments if not each.lost_at) == KERNELS

    await eventually(refilled, timeout=60)


@pytest.mark.slow
async def test_the_hub_serves_only_the_nodes_of_a_caches_pods_and_refuses_what_is_over_a_limit(
    rig, fleet, kernels, tmp_path
):
    await fleet.start(nodes=1)
    for node in ("reads", "unlisted", "stranger"):
        await rig.client.apply(Node(metadata=ObjectMeta(name=node)))
    (await fleet.pod("teacher", "node-1")).write(kernels[0])
    await rig.pod("reader", {"nodeName": "reads"}, labels={"tkm.io/cache": "kernels"})
    await rig.pod("unlisted", {"nodeName": "unlisted", "serviceAccountName": "x"}, labels={"tkm.io/learn": "kernels"})
    assert (await fleet.pending_pod("neighbour", "node-1", namespace="default")).entries() == set()
    await fleet.learned(1)
    learning = await fleet.learning()
    hub, uid, (segment,) = learning.status.hub, learning.spec.cache.uid, learning.status.segments
    partition = {"tree": "triton", "target": {"backend": "cuda", "arch": "90", "warp_size": 32}}
    offer = {"epoch": 0, "partition": partition, "entries": {"new": {}}}

    async def send(token, method, path, headers=(), via=None, **body):
        headers = {"Authorization": aiohttp.encode_basic_auth("agent", token), **dict(headers)}
        async with aiohttp.request(
            method, f"https://{hub.address}/{path}", headers=headers, connector=via or connector, **body
        ) as got:
            return got.status, await got.read()

    async def rights(token):
        answers = await asyncio.gather(
            send(token, "POST", f"{API}/{uid}/offers", json=offer),
            send(token, "GET", f"v2/{uid}/manifests/{segment.digest}"),
        )
        return [status for status, _ in answers]

    async with aiohttp.TCPConnector(ssl=client_context(hub.ca)) as connector:
        own = fleet.token("node-1")
        assert await rights(own) == [200, 200]
        others = [fleet.token(node) for node in ("reads", "unlisted", "stranger")]
        assert await asyncio.gather(*map(rights, others)) == [[403, 200], [403, 200], [403, 403]]
        stranger = hub_token(rig.control_plane, "default", None, account="tenant")
        tokens = fleet.token("node-1", account="tenant"), stranger, fleet.token(None)
        assert await asyncio.gather(*map(rights, tokens)) == [[403, 200], [403, 403], [403, 403]]
        assert await rights(fleet.token("node-1", audience="other")) == await rights("") == [401, 401]

        async with aiohttp.TCPConnector(ssl=client_context(hub.ca), local_addr=("127.0.0.2", 0)) as other:
            answers = await asyncio.gather(
                *(send("bad", "POST", f"{API}/{uid}/offers", via=other) for _ in range(1000))
            )
        assert 0 < [status for status, _ in answers].count(401) < 200, "each 401 is one review by the API server"
        assert await rights(fleet.token("reads")) == [403, 200]

        status, granted = await send(own, "POST", f"{API}/{uid}/offers", json=offer)
        assert (status, json.loads(granted)["wanted"]) == (200, ["new"])
        assert (await send(own, "POST", f"{API}/{uid}/offers", json=offer | {"epoch": 1}))[0] == 409
        assert await send(
            own, "POST", f"{API}/{uid}/offers", json=offer | {"entries": {str(key): {} for key in range(1001)}}
        ) == (
            400,
            b"entries: Dictionary should have at most 1000 items after validation, not more",
        )
        description = json.dumps({"epoch": 0, "partition": partition, "origins": {"new": {}}, "size": 9999}).encode()
        upload, body = {DESCRIPTION_HEADER: str(len(description))}, description + b"no tar" * 200
        assert (await send(others[0], "POST", f"{API}/{uid}/entries", upload, data=body))[0] == 403
        status, problem = await send(own, "POST", f"{API}/{uid}/entries", upload, data=body)
        assert (status, b"not a complete tar archive" in problem) == (400, True)
        too_long = upload | {"Content-Length": str(MAX_UPLOAD_BYTES + 1)}
        assert (await send(own, "POST", f"{API}/{uid}/entries", too_long, data=b"x"))[0] == 413

    login = base64.b64encode(f"agent:{own}".encode()).decode()
    (tmp_path / "config.json").write_text(json.dumps({"auths": {hub.address: {"auth": login}}}))
    (tmp_path / "ca.crt").write_text(hub.ca)
    flags = "--gpu=cuda:90", f"--ca-file={tmp_path}/ca.crt"
    tkm(
        "pull",
        f"{hub.address}/{uid}",
        tmp_path / "pulled",
        *flags,
        env={"DOCKER_CONFIG": str(tmp_path)},
    )
    assert set(os.listdir(tmp_path / "pulled")) == {kernels[0].name}


@pytest.mark.slow
async def test_a_policy_that_is_set_and_undone_pauses_learning_and_loses_nothing(rig, fleet, kernels):
    async def restart_operator(config, reason):
        fleet.operator.kill()
        fleet.operator.config = config
        fleet.operator.start()
        await rig.condition(await fleet.cache(), "Learning", reason)

    await fleet.start(nodes=1)
    key = (teacher := await fleet.pod("teacher", "node-1")).write(kernels[0])
    await fleet.end(teacher)
    await fleet.learned(1)

    await restart_operator({"trust": {"allowedRegistries": ["example.com"]}}, "NotAllowed")
    assert (await fleet.pod("paused", "node-1")).entries() == set()
    assert ((await fleet.learning()).spec.is_paused, len(os.listdir(fleet.agents["node-1"].store / "learned"))) == (
        True,
        1,
    )

    await restart_operator({}, "Learning")
    assert (await fleet.pod("resumed", "node-1")).entries() == {key}


@pytest.mark.slow
async def test_a_learning_cache_that_takes_a_cluster_caches_name_does_not_reach_its_running_pods(rig, fleet, kernels):
    rig.push()
    await fleet.start(nodes=1)
    await rig.delivered(await rig.apply(kind=TritonKernelCacheCluster))
    of_image = (running := await fleet.pod("running", "node-1", label="cache")).entries()

    await rig.delivered(await rig.apply(cacheImage=None, learn={"serviceAccounts": ["default"]}), nodes=0)
    key = (await fleet.pod("teacher", "node-1")).write(kernels[0])
    later = await fleet.pod("later", "node-1", label="cache")

    await eventually(lambda: later.entries() == {key})
    assert (len(of_image), running.entries()) == (2, of_image)


async def test_a_cache_needs_an_image_or_learn_and_a_cluster_cache_cannot_learn(rig):
    with pytest.raises(Invalid, match="cacheImage or learn is required"):
        await rig.client.create(TritonKernelCache(metadata=ObjectMeta(name="a", namespace=rig.namespace), spec={}))
    shared = {"apiVersion": "tkm.io/v1alpha1", "kind": "TritonKernelCacheCluster", "metadata": {"name": "a"}}
    spec = {"cacheImage": "example.com/a", "learn": {}}
    with pytest.raises(Invalid, match="a cluster cache cannot learn"):
        await rig.client.request("POST", "/apis/tkm.io/v1alpha1/tritonkernelcacheclusters", shared | {"spec": spec})


@pytest.mark.slow
async def test_an_image_records_its_compile_time_and_its_hits_outlive_pods_and_restarts(rig, fleet, tmp_path):
    run_triton(tmp_path / "source", shapes=SIX)
    tkm("push", rig.direct_image, tmp_path / "source")
    await fleet.start(nodes=1)
    await rig.delivered(await rig.apply())
    whole, part = [await fleet.pod(name, "node-1", label="cache") for name in ("whole", "part")]
    run_triton(whole.path, shapes=SIX)
    run_triton(part.path, shapes="0")
    await fleet.status(lambda status: status.savings.hits == 7)
    saved = (await fleet.report(whole, lambda report: report.volumes[0].hits.count == 6)).volumes[0].hits.gpu_seconds
    assert 0 < (await fleet.report(part, lambda _: True)).volumes[0].hits.gpu_seconds < saved / 6

    await fleet.end(whole)
    await rig.client.delete(await rig.client.get(TritonKernelCacheReport, whole.uid, namespace=rig.namespace))
    for program in (fleet.operator, fleet.agents["node-1"]):
        program.kill()
        program.start()
    await fleet.report(part, lambda report: report.volumes[0].hits.incomplete)
    await eventually(lambda: fleet.operator.reconciles("tritonkernelcache"))
    run_triton(part.path, shapes="1")

    await fleet.status(lambda status: status.savings.hits == 8)
    await fleet.delete("part", rig.namespace)


@pytest.mark.slow
async def test_the_output_is_a_signed_image_for_another_cache_and_unused_entries_expire(rig, fleet, kernels):
    await fleet.start(nodes=1)
    key = issue("signer").key
    data = {"cosign.key": base64.b64encode(key).decode()}
    output = {"image": rig.direct_image, "signingKey": {"name": "key"}}
    await rig.apply(cacheImage=None, learn={"serviceAccounts": ["default"], "output": output})
    teacher, twin = [await fleet.pod(name, "node-1") for name in ("teacher", "twin")]
    await asyncio.gather(*(asyncio.to_thread(run_triton, pod.path) for pod in (teacher, twin)))
    await fleet.learned(2)
    assert "learn.output.signingKey" in (await rig.condition(await fleet.cache(), "Exported", "InvalidKey")).message
    await rig.client.create(Secret(metadata=ObjectMeta(name="key", namespace=rig.namespace), data=data))
    await rig.condition(await fleet.cache(), "Exported", "Exported")

    public = base64.b64encode(parse_private_key(key.decode(), "").public.der).decode()
    signer = {"publicKey": f"-----BEGIN PUBLIC KEY-----\n{public}\n-----END PUBLIC KEY-----"}

    async def pushed_both():
        digest = (await fleet.cache()).status.learned.digest
        trees = tkm_json("inspect", f"{rig.direct_image}@{digest}")
        return '"kernels": 2' in json.dumps(trees) and digest

    digest = await eventually(pushed_both)
    assert crane("digest", rig.direct_image).strip() == digest
    await rig.delivered(await rig.apply("elsewhere", signers=[signer]), digest)
    assert run_triton((await rig.volume(fleet.agents["node-1"], "elsewhere")).path).all_hit

    await fleet.change(expireAfter="1s")
    await fleet.learned(0)


@pytest.mark.slow
async def test_the_ranks_of_several_pods_merge_once_those_are_ready(fleet):
    await fleet.start()
    *pods, never_ready = [await fleet.pending_pod(f"rank-{n}", f"node-{n % 2 + 1}", tree="vllm") for n in range(3)]
    for pod in (*pods, never_ready):
        await fleet.start_container(pod, is_ready=False)
    vllm_caches.standalone(never_ready.path, "fedcba9876")
    await fleet.end(never_ready, code=1)
    for rank, pod in enumerate(pods):
        written = vllm_caches.standalone(pod.path, env={"HF_TOKEN": "secret-value"}).parent
        written.rename(written.with_name(f"rank_{rank}_0"))
        await fleet.set_ready(pod)

    await fleet.spools_are_empty()
    await fleet.status(lambda status: status.learned.entries >= 2)

    later = await fleet.pod("later", "node-1", tree="vllm")
    assert sorted(str(path.relative_to(later.path)) for path in later.path.glob("*/*/*")) == [
        f"torch_compile_cache/0123456789/rank_{rank}_0" for rank in (0, 1)
    ]
    named = vllm_caches.paths_named_in(later.path / "torch_compile_cache/0123456789/rank_0_0")
    assert len(named) == 2
    assert all(path.is_relative_to(later.path) and path.exists() for path in named)
    assert b"secret-value" not in b"".join(path.read_bytes() for path in later.path.rglob("*.json"))


@pytest.mark.slow
async def test_no_pod_stays_gated_once_its_time_is_up_or_its_cache_is_gone(rig, fleet):
    await fleet.start(nodes=0)
    await rig.delivered(
        await rig.apply(cacheImage=None, learn={"holdFollowers": "1h", "serviceAccounts": ["default"]}), nodes=0
    )
    gates = {"schedulingGates": [{"name": "tkm.io/hold-follower"}, {"name": "example.com/other"}]}

    async def create(*names):
        for name in names:
            await rig.pod(name, gates, labels={"tkm.io/learn": "kernels"})

    async def gated_are(*names):
        async def check():
            pods = (await rig.client.request("GET", f"/api/v1/namespaces/{rig.namespace}/pods"))["items"]
            assert all(gates["schedulingGates"][1] in pod["spec"]["schedulingGates"] for pod in pods)
            return [pod["metadata"]["name"] for pod in pods if len(pod["spec"]["schedulingGates"]) == 2] == list(names)

        await eventually(check)

    await create("a", "b", "c")
    await gated_are("b", "c")
    await fleet.delete("a", rig.namespace)
    await gated_are("c")

    fleet.operator.kill()
    await fleet.change(holdFollowers="2s")
    await create("d")
    fleet.operator.start()
    await gated_are()

    await fleet.change(holdFollowers="1h")
    await fleet.status(lambda _: True)
    await create("e")
    await rig.client.delete(await fleet.cache())
    await gated_are()
