import os

import pytest
from grpclib import GRPCError

from harness.faults.proxy import hang, reply
from harness.servers.signing import Sigstore, attach
from harness.workloads import run_triton
from tkm.kube import Invalid, find_condition


async def test_only_what_is_signed_is_delivered_and_a_bad_update_leaves_it_serving(rig, cosign):
    first = rig.push()
    operator = rig.start_operator()
    agent = await rig.start_agent()
    cache = await rig.apply(signers=[cosign.signer()], pollInterval="1s")
    await rig.condition(cache, "Verified", "Unsigned")
    assert os.listdir((await rig.volume(agent)).path) == agent.trees() == []
    assert "Unsigned" in await rig.note("ColdStart")

    cosign.sign(rig.direct_image)
    await rig.delivered(cache, first)

    rig.push(shapes="0")
    cosign.sign(rig.direct_image, "bob")
    await rig.condition(cache, "Verified", "WrongKey")
    assert (await rig.status(cache)).digest == first
    assert run_triton((await rig.volume(agent)).path).all_hit
    assert operator.metric("tkm_verification_failures_total", reason="WrongKey") >= 1

    rig.proxy.inject(reply(500), lambda exchange: "sha256-" in exchange.path, times=None)
    await rig.condition(cache, "Resolved", "RegistryUnavailable")
    assert find_condition((await rig.status(cache)).conditions, "Verified").holds


@pytest.mark.slow
async def test_withdrawing_a_signer_stops_new_mounts_of_what_it_alone_signed(rig, cosign):
    rig.start_operator()
    agent = await rig.start_agent()
    both = [cosign.signer("alice"), cosign.signer("bob")]
    digests = {}
    for name, shapes in (("alice", "0,1"), ("bob", "0")):
        digests[name] = rig.push(shapes=shapes)
        cosign.sign(rig.direct_image, name)
        await rig.delivered(await rig.apply(signers=both, cacheImage=f"{rig.image}@{digests[name]}"), digests[name])
    running = await rig.volume(agent)
    rig.proxy.inject(hang, times=None)

    await rig.delivered(await rig.apply(signers=both[:1]), digests["alice"])

    with pytest.raises(GRPCError, match="not among the revisions"):
        await rig.volume(agent, digest=digests["bob"], required="true")
    assert len(os.listdir((await rig.volume(agent)).path)) == 2
    assert len(os.listdir(running.path)) == 1


async def test_after_a_change_of_key_the_revisions_that_it_signed_too_come_back(rig, cosign):
    old = rig.push()
    for name in ("alice", "bob"):
        cosign.sign(rig.direct_image, name)
    rig.start_operator()
    await rig.condition(await rig.apply(signers=[cosign.signer()]), "Verified", "Verified")
    mistyped = await rig.apply(signers=[cosign.signer(), {"publicKey": "cut short"}])
    await rig.condition(mistyped, "Verified", "InvalidSigner")
    assert (await rig.status(mistyped)).digest == old
    rig.push(shapes="0")

    cache = await rig.apply(signers=[cosign.signer("bob")])

    await rig.condition(cache, "Verified", "Unsigned")
    assert (await rig.status(cache)).digest == old


async def test_no_cache_can_weaken_the_clusters_policy_which_also_judges_what_was_delivered(rig, cosign, tmp_path):
    digest = rig.push()
    cosign.sign(rig.direct_image, "bob")
    operator = rig.start_operator()
    lax = await rig.apply("lax", validateSignature=False)
    own = await rig.apply("own", signers=[cosign.signer("bob")])
    for cache in (lax, own):
        await rig.status(cache, lambda status: status.digest)
    operator.stop()

    sigstore = Sigstore(tmp_path / "root.json")
    identity = {"issuer": "https://id.example.com", "subject": "ci@example.com"}
    rule = {"repositories": [f"{rig.proxy.address}/test/*"], "signers": [cosign.signer(), identity]}
    trust = {"allowedRegistries": [rig.proxy.address], "rules": [rule], "trustedRoot": str(sigstore.root_file)}
    rig.start_operator(name="strict", config={"trust": trust})

    for cache in (lax, own):
        await rig.condition(cache, "Ready", "WrongKey")
        assert (await rig.status(cache)).revisions == ()
    await rig.condition(await rig.apply("elsewhere", cacheImage=rig.direct_image), "Ready", "RegistryNotAllowed")
    await attach(rig.direct_image, sigstore.bundle(digest, **identity))
    assert (
        "ci@example.com of https://id.example.com and the key"
        in (await rig.condition(own, "Verified", "Verified")).message
    )


async def test_a_spec_that_names_no_usable_signer_says_so(rig, cosign):
    rig.push()
    rig.start_operator()
    assert (
        "add one under signers"
        in (await rig.condition(await rig.apply(validateSignature=True), "Ready", "NoSigner")).message
    )
    cache = await rig.apply(signers=[{"publicKey": cosign.key().read_text()}])
    assert (
        "signers[0] cannot be used: it is a private key"
        in (await rig.condition(cache, "Verified", "InvalidSigner")).message
    )
    with pytest.raises(Invalid, match="an issuer with a subject"):
        await rig.apply(signers=[{"issuer": "https://id.example.com"}])
