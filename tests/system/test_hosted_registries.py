"""The operator, with the rules of Quay and Docker Hub in front of a real registry."""

import base64
import json
import os

import pytest

from harness.faults.hosted_registries import DockerHub, Quay
from harness.servers.opaque import push_files
from harness.servers.registry import crane
from tkm.api import TritonKernelCacheBuild
from tkm.api.core import DOCKER_CONFIG_JSON, Secret
from tkm.kube import ObjectMeta
from tkm.oci.credentials import Credential
from tkm.testing import eventually


class OnQuay:
    def __init__(self, rig):
        self.rig, self.quay = rig, Quay(pusher="pusher")
        rig.proxy.inject(self.quay, times=None)
        rig.start_operator(config={"registries": {"tagRevisionsIn": [rig.proxy.address]}})

    async def push(self, content):
        return await push_files(self.rig.image, {"file": content}, credential=Credential("pusher", "password"))

    async def secrets(self, *users):
        for user in users:
            config = {"auths": {self.rig.proxy.address: {"username": user, "password": "password"}}}
            data = {".dockerconfigjson": base64.b64encode(json.dumps(config).encode()).decode()}
            metadata = ObjectMeta(name=user, namespace=self.rig.namespace)
            await self.rig.client.apply(Secret(metadata=metadata, type=DOCKER_CONFIG_JSON, data=data))
        return [{"name": user} for user in users]

    async def keeps(self, *digests):
        def check():
            kept = [digest for tag, digest in dict(self.quay.tags).items() if tag.startswith("tkm-revision-")]
            assert sorted(kept) == sorted(digests)
            return True

        await eventually(check)


@pytest.fixture
def quay(rig):
    return OnQuay(rig)


async def test_revisions_are_tagged_for_as_long_as_the_cache_lists_them(rig, quay, cosign):
    spec = {"imagePullSecrets": await quay.secrets("puller", "pusher"), "revisionHistoryLimit": 2}
    digests = []
    for content in (b"1", b"2", b"3"):
        digests.append(await quay.push(content))
        await rig.apply(cacheImage=f"{rig.image}@{digests[-1]}", **spec)
        await quay.keeps(*digests[-2:])
    (shared,) = await rig.client.list(Secret, namespace="tkm-credentials")
    assert shared.metadata.annotations["tkm.io/source"] == "puller"

    # Only TKM's tag keeps the pinned digest now. It must outlast a mistake that leaves the cache with no revision.
    await quay.push(b"4")
    spec["cacheImage"] = f"{rig.image}@{digests[-1]}"
    await rig.condition(await rig.apply(signers=[cosign.signer()], **spec), "Ready", "Unsigned")
    quay.quay.pass_an_hour()
    cache = await rig.apply(**spec)
    await rig.status(cache, lambda status: status.digest == digests[-1])
    await quay.keeps(*digests[-2:])

    await rig.client.delete(cache)
    await quay.keeps()
    assert await rig.events("RevisionLost") == []


async def test_a_cache_that_may_only_pull_is_told_unless_its_build_may_push(rig, quay):
    puller, pusher = await quay.secrets("puller", "pusher")
    digest = await quay.push(b"1")
    await rig.apply(imagePullSecrets=[puller])
    assert "Give each version its own tag" in await rig.note("RevisionsNotTagged")
    await quay.keeps()

    spec = {"template": {}, "targets": [{"name": "a"}], "output": {"image": rig.image, "pushSecret": pusher}}
    metadata = {"name": "build", "namespace": rig.namespace}
    await rig.client.apply(TritonKernelCacheBuild(metadata=metadata, spec=spec | {"cacheName": "kernels"}))
    await quay.keeps(digest)


async def test_a_refused_image_is_checked_again_without_a_pull(rig, cosign):
    rig.push()
    cosign.sign(rig.direct_image, "bob")
    crane("append", "--oci-empty-base", "-f", os.devnull, "-t", f"{rig.direct_image}-plain")
    hub = rig.proxy.inject(DockerHub(), times=None)
    rig.start_operator()
    signed = await rig.apply(signers=[cosign.signer()])
    await rig.condition(signed, "Verified", "WrongKey")
    await rig.condition(await rig.apply("plain", cacheImage=f"{rig.image}-plain"), "Resolved", "NotACacheImage")

    pulls = hub.pulls
    rig.proxy.seen.clear()
    for tag in ("v1", "v1-plain"):  # When a second attempt starts, the first is complete.
        await eventually(lambda tag=tag: sum(each.path.endswith(f"/{tag}") for each in rig.proxy.seen) >= 2)
    assert hub.pulls == pulls

    cosign.sign(rig.direct_image)
    await rig.condition(signed, "Verified", "Verified")
