import base64
import json
import os

import pytest

from harness.fakes.clouds import HOSTS
from tkm.api import TritonKernelCacheCluster
from tkm.api.core import DOCKER_CONFIG_JSON, Namespace, Secret
from tkm.kube import ObjectMeta


@pytest.mark.parametrize("way", ["aks", *(pytest.param(way, marks=pytest.mark.slow) for way in HOSTS if way != "aks")])
async def test_the_cloud_identity_serves_only_the_namespaces_that_it_is_lent_to(rig, clouds, way, repository):
    digest = rig.push()
    image = f"{HOSTS[way]}/{repository}:v1"
    rule = {"repositories": [f"{HOSTS[way]}/test"], "namespaces": [rig.namespace]}
    config = {"registries": {"cloudIdentity": [rule]}, "logging": {"level": "debug"}}
    operator = rig.start_operator(config=config, env=clouds.env(way, "puller"))
    agent = await rig.start_agent(config=config, env=clouds.env(way, "puller"))
    await rig.delivered(await rig.apply(cacheImage=image), digest)
    await rig.delivered(await rig.apply("shared", kind=TritonKernelCacheCluster, cacheImage=image), digest)
    assert os.listdir((await rig.volume(agent)).path)

    other = (await rig.client.create(Namespace(metadata=ObjectMeta(name=f"{rig.namespace}-other")))).metadata.name
    refusal = await rig.condition(await rig.apply(namespace=other, cacheImage=image), "Resolved", "AccessDenied")
    assert f"list the repository for the namespace {other} in registries.cloudIdentity" in refusal.message
    assert os.listdir((await rig.volume(agent, namespace=other, waitTimeout="0")).path) == []

    assert clouds.logins == ["puller", "puller"], "the operator and the agent each log in once"
    assert await rig.client.list(Secret, namespace="tkm-credentials") == []
    shown = rig.control_plane.kubectl("get", "tkc,tkcd,tkcns,events", "-A", "-o", "yaml") + operator.log() + agent.log()
    assert "s3cret" not in shown


@pytest.mark.slow
async def test_a_broken_cloud_identity_is_reported_and_a_pull_secret_needs_none(rig, clouds, repository):
    digest = rig.push()
    image = f"{(host := HOSTS['irsa'])}/{repository}:v1"
    config = {"registries": {"cloudIdentity": [{"repositories": [host], "namespaces": ["*"]}]}}
    rig.start_operator(config=config, env=clouds.env())
    await rig.start_agent(config=config, env=clouds.env())
    refusal = await rig.condition(await rig.apply(cacheImage=image), "Resolved", "CloudLoginFailed")
    assert "eks.amazonaws.com/role-arn" in refusal.message

    login = base64.b64encode(json.dumps({"auths": {host: clouds.static_login("puller")}}).encode()).decode()
    metadata = ObjectMeta(name="login", namespace=rig.namespace)
    await rig.client.create(Secret(metadata=metadata, type=DOCKER_CONFIG_JSON, data={".dockerconfigjson": login}))
    await rig.delivered(await rig.apply(cacheImage=image, imagePullSecrets=[{"name": "login"}]), digest)


@pytest.mark.slow
async def test_an_agent_applies_the_rules_itself(rig, clouds, repository):
    rig.push()
    image = f"{(host := HOSTS['gke'])}/{repository}:v1"
    for_all, for_cluster_caches = (
        {"registries": {"cloudIdentity": [{"repositories": [host], "namespaces": each}]}} for each in (["*"], [])
    )
    rig.start_operator(config=for_all, env=clouds.env("gke", "puller"))
    await rig.start_agent(config=for_cluster_caches, env=clouds.env("gke", "pusher"))
    await rig.condition(await rig.apply(cacheImage=image), "Degraded", "AccessDenied")
    assert clouds.logins == ["puller"]
