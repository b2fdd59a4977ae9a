"""Real skopeo and oras copy TKM's images, and the CLI works with the rules of Quay and Harbor."""

import json

import pytest

from harness.faults.hosted_registries import Harbor, Quay
from harness.servers.registry import crane, oras, skopeo
from harness.servers.signing import PASSWORD
from harness.workloads import tkm, tkm_json

UNLOCKED = {"COSIGN_PASSWORD": PASSWORD}
PLAIN = "--src-tls-verify=false", "--dest-tls-verify=false"


@pytest.fixture
def two_targets(triton_cache):
    return triton_cache("cuda:90"), triton_cache("hip:gfx942")


@pytest.fixture
def proxied(registry_proxy, repository):
    return f"{registry_proxy.address}/{repository}:v1"


def test_skopeo_and_oras_copy_an_image_without_changing_its_digest(image, distribution, two_targets, cosign):
    pushed = tkm_json("push", image, *two_targets, "--key", cosign.key(), env=UNLOCKED)
    for name, flags in {"preserved": ["--preserve-digests"], "plain": []}.items():
        skopeo("copy", "--all", *flags, *PLAIN, f"docker://{image}", f"docker://{distribution}/{name}:v1")
        assert crane("digest", f"{distribution}/{name}:v1") == pushed["digest"]
    crane("validate", "--fast", "--remote", f"{distribution}/plain:v1")
    assert json.loads(skopeo("--override-arch=amd64", "inspect", "--tls-verify=false", f"docker://{image}"))["Layers"]

    oras("copy", "--recursive", "--from-plain-http", "--to-plain-http", image, f"{distribution}/oras:v1")
    assert tkm_json("verify", f"{distribution}/oras:v1", "--key", cosign.public())["digest"] == pushed["digest"]


def test_quay_accepts_the_index(proxied, registry_proxy, two_targets):
    registry_proxy.inject(Quay(), times=None)
    tkm("push", proxied, *two_targets)
    assert [entry["platform"] for entry in json.loads(crane("manifest", proxied))["manifests"]] == [
        {"architecture": "amd64", "os": "linux"}
    ] * 2


@pytest.mark.slow
def test_harbor_serves_all_of_what_is_pushed_with_a_key(proxied, registry_proxy, two_targets, cosign, tmp_path):
    registry_proxy.inject(Harbor(), times=None)
    tkm("push", proxied, two_targets[0])
    refusal = tkm("inspect", proxied, status=1).stderr
    assert "The image is not signed by cosign. It wants a signature on each manifest: use `tkm push --key`" in refusal

    tkm("push", proxied, two_targets[0], "--key", cosign.key(), env=UNLOCKED)
    tkm("push", proxied, two_targets[1], "--append", "--key", cosign.key(), env=UNLOCKED)

    assert tkm_json("pull", proxied, tmp_path / "out", "--gpu", "cuda:90", "--key", cosign.public())["trees"]
    cosign.verify(f"{proxied}@{json.loads(crane('manifest', proxied))['manifests'][1]['digest']}")


@pytest.mark.slow
def test_sign_completes_an_image_whose_index_alone_was_signed(proxied, registry_proxy, two_targets, cosign):
    registry_proxy.inject(Harbor(), times=None)
    tkm("push", proxied, *two_targets)
    cosign.sign(proxied)
    assert "`tkm sign` if only the index is signed" in tkm("inspect", proxied, status=1).stderr

    tkm("sign", proxied, "--key", cosign.key(), env=UNLOCKED)

    assert len(tkm_json("inspect", proxied)["targets"]) == 2
