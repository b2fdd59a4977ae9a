import base64
import json
import os

import pytest

from harness.faults.proxy import is_blob, reply
from harness.servers.private_registry import PASSWORD, USER, auth
from harness.workloads import run_triton, tkm_json
from tkm.api import TritonKernelCacheCluster
from tkm.api.core import DOCKER_CONFIG_JSON, DOCKERCFG, Namespace, Secret
from tkm.kube import ObjectMeta
from tkm.testing import eventually


@pytest.fixture
def pushed(private, repository, triton_cache, tmp_path):
    """Pushes, and gives the digest."""
    image = f"{private.host}/{repository}:v1"
    return lambda shapes="0,1": tkm_json(
        "push", image, triton_cache(shapes=shapes), "--no-record-times", env=private.env(tmp_path)
    )["digest"]


async def pull_secret(rig, name, auths, old=False):
    type, key, config = (
        (DOCKERCFG, ".dockercfg", auths) if old else (DOCKER_CONFIG_JSON, ".dockerconfigjson", {"auths": auths})
    )
    data = {key: base64.b64encode(json.dumps(config).encode()).decode()}
    return await rig.client.apply(Secret(metadata=ObjectMeta(name=name, namespace=rig.namespace), type=type, data=data))


async def copies(rig):
    found = await rig.client.list(Secret, namespace="tkm-credentials")
    return [secret.docker_config().auths for secret in found]


@pytest.mark.parametrize("private", ["basic", "token"], indirect=True)
async def test_agents_get_just_the_credential_that_works_for_as_long_as_its_secret_lasts(
    rig, private, pushed, repository
):
    digest = pushed()
    name = f"{private.host}/{repository}"
    ca = f"--registry-ca-file={private.ca_file}"
    debug = {"config": {"logging": {"level": "debug"}}}
    operator = rig.start_operator(ca, **debug)
    await pull_secret(rig, "stale", {private.host: auth("wr0ng")})
    cache = await rig.apply(cacheImage=f"{name}:v1", imagePullSecrets=[{"name": "stale"}, {"name": "current"}])
    refusal = await rig.condition(cache, "Resolved", "AccessDenied")
    assert f"{rig.namespace}/current does not exist" in refusal.message

    secret = await pull_secret(rig, "current", {"other.example.com": auth("unrelated"), private.host: auth()}, old=True)
    agent = await rig.start_agent("cuda:90", "node-1", ca, **debug)
    await rig.delivered(cache, digest)
    assert run_triton((await rig.volume(agent)).path).all_hit
    assert await copies(rig) == [{name: {"username": USER, "password": PASSWORD}}]

    pushed("0")
    await pull_secret(rig, "stale", {private.host: auth()})
    await rig.client.delete(secret)

    async def sources():
        return [
            each.metadata.annotations["tkm.io/source"]
            for each in await rig.client.list(Secret, namespace="tkm-credentials")
        ]

    await eventually(lambda: is_so(sources(), ["stale"]))
    assert (await rig.status(cache)).digest == digest, "a new credential moves no tag"

    shown = rig.control_plane.kubectl("get", "tkc,tkcd,tkcns,events", "-A", "-o", "yaml") + operator.log() + agent.log()
    assert not [word for word in ("s3cret", "wr0ng", auth()["auth"]) if word in shown]
    assert not [path for path in agent.store.rglob("*.json") if b"s3cret" in path.read_bytes()]
    await rig.client.delete(cache)
    await eventually(lambda: is_so(copies(rig), []))


async def is_so(answer, expected):
    return await answer == expected


async def test_knowing_a_digest_gives_another_tenant_nothing(rig, private, pushed, repository, tmp_path):
    digest = pushed()
    name = f"{private.host}/{repository}"
    ca = f"--registry-ca-file={private.ca_file}"
    rig.start_operator(ca)
    agent = await rig.start_agent("cuda:90", "node-1", ca)
    await pull_secret(rig, "login", {private.host: auth()})
    await rig.delivered(await rig.apply(cacheImage=f"{name}:v1", imagePullSecrets=[{"name": "login"}]))
    other = (await rig.client.create(Namespace(metadata=ObjectMeta(name=f"{rig.namespace}-other")))).metadata.name
    assert os.listdir((await rig.volume(agent, namespace=other, digest=digest, waitTimeout="0")).path) == []

    guess = await rig.apply(namespace=other, cacheImage=f"{name}@{digest}", imagePullSecrets=[{"name": "login"}])
    await rig.condition(guess, "Resolved", "AccessDenied")

    # A registry of the other tenant's, with the same manifests and no layer to give.
    tkm_json("pull", f"{name}:v1", tmp_path / "copy", env=private.env(tmp_path))
    assert tkm_json("push", rig.direct_image, tmp_path / "copy", "--no-record-times")["digest"] == digest
    rig.proxy.inject(reply(404), is_blob, times=None)
    await rig.condition(await rig.apply(namespace=other), "Degraded", "InvalidImage")
    assert os.listdir((await rig.volume(agent, namespace=other)).path) == []


async def test_a_provider_plugin_logs_in_the_operator_and_each_agent(rig, private, pushed, repository, tmp_path):
    digest = pushed()
    answer = {"auth": {private.host: {"username": USER, "password": PASSWORD}}}
    (tmp_path / "answer").write_text(json.dumps(answer))
    provider = {"path": "/bin/cat", "args": [f"{tmp_path}/answer"], "matchImages": [private.host]}
    config = {"registries": {"caFiles": [str(private.ca_file)], "credentialProviders": [provider]}}
    rig.start_operator(config=config)
    await rig.start_agent(config=config)

    await rig.delivered(
        await rig.apply(kind=TritonKernelCacheCluster, cacheImage=f"{private.host}/{repository}:v1"), digest
    )

    assert await copies(rig) == []


async def test_copies_move_to_tkms_namespace_where_a_role_names_just_them(rig, private, pushed, repository):
    def kubectl(*arguments):
        return rig.control_plane.kubectl("-n", rig.namespace, *arguments)

    def readable():
        rules = json.loads(kubectl("get", "role/agents", "-o", "json"))["rules"] or ()
        assert all(rule["resourceNames"] for rule in rules)
        return [name for rule in rules for name in rule["resourceNames"]]

    pushed()
    ca = f"--registry-ca-file={private.ca_file}"
    earlier = rig.start_operator(ca)
    await pull_secret(rig, "login", {private.host: auth()})
    logins = [{"name": "login"}]
    cache = await rig.apply(cacheImage=f"{private.host}/{repository}:v1", imagePullSecrets=logins)
    digest = (await rig.status(cache, lambda status: status.digest)).digest
    (copy,) = await rig.client.list(Secret, namespace="tkm-credentials")
    earlier.stop()
    # The spec no longer names the revision's repository, so its copy could not be made again.
    await rig.apply(cacheImage=f"{private.host}/{repository}-moved:v1", imagePullSecrets=logins)

    kubectl("create", "role", "agents", "--verb=get", "--resource=secrets", "--resource-name=placeholder")
    kubectl("patch", "role", "agents", "--type=merge", '--patch={"rules": null}')
    rig.start_operator(ca, "--credentials-role=agents", name="upgraded")
    await eventually(lambda: readable() == [copy.metadata.name])
    await eventually(lambda: is_so(copies(rig), []))
    await rig.start_agent("cuda:90", "node-1", ca)
    await rig.delivered(cache, digest)

    kubectl("patch", "role", "agents", "--type=merge", '--patch={"rules": null}')
    await eventually(readable)
    await rig.client.delete(cache)
    await eventually(lambda: readable() == [])
