"""`tkm push --base`, which adds a layer of changes to an earlier image."""

import os
import shutil

import pytest

from harness.servers.registry import layers_of
from harness.workloads import NEW_SHAPE, SIX, run_triton, tkm, tkm_json
from tkm._common.certificates import issue


def test_a_revision_shares_its_bases_layer_and_holds_exactly_its_own_entries(triton_cache, image, tmp_path):
    cache = triton_cache(shapes=SIX)
    assert "does not exist" in tkm("push", image, cache, "--base", image).stderr
    version, (first,) = layers_of(image)
    tkm("push", image, cache, "--base", image)
    assert layers_of(image) == (version, [first]) == ("1", [first])

    shutil.rmtree(min(cache.iterdir()))
    run_triton(cache, shapes=NEW_SHAPE)
    tkm("push", image, cache, "--base", image)

    version, layers = layers_of(image)
    assert (version, layers[0], len(layers)) == ("2", first, 2)
    tkm("pull", image, pulled := tmp_path / "pulled")
    assert sorted(os.listdir(pulled)) == sorted(os.listdir(cache))
    assert run_triton(pulled, shapes=f"{SIX},{NEW_SHAPE}")[:2] == (6, 7)


def test_a_tree_that_has_mostly_changed_is_packed_whole(triton_cache, image):
    tkm("push", image, triton_cache(shapes=SIX))
    assert "too much of the base has changed" in tkm("push", image, triton_cache(), "--base", image).stderr
    assert layers_of(image)[0] == "1"


@pytest.fixture
def large(tmp_path):
    """Returns the flags that push a tree which is large enough to be listed, and its directory."""
    (data := tmp_path / "data/gone").mkdir(parents=True)
    (data / os.fsdecode(b"not-utf-8-\xff")).write_text("gone")
    (data.parent / "large").write_bytes(os.urandom(1 << 20) * 17)
    (data.parent / "changed").write_text("old")
    return (f"--opaque=data:DATA={data.parent}", "--target=cuda:90"), data.parent


def downloads_of(layer, proxy):
    return sum(each.method == "GET" and each.path.endswith(layer) for each in proxy.seen)


def test_a_large_base_is_compared_by_its_listing_and_no_layer_of_it_is_downloaded(
    large, image, proxied, registry_proxy, tmp_path
):
    flags, data = large
    tkm("push", proxied, *flags)
    _, (first,) = layers_of(image)
    shutil.rmtree(data / "gone")
    for content in ("new", "two"):
        time = (data / "changed").stat().st_mtime_ns
        (data / "changed").write_text(content)
        os.utime(data / "changed", ns=(time, time))
        tkm("push", proxied, *flags, "--base", proxied)

    assert (downloads_of(first, registry_proxy), layers_of(image)[1][0], len(layers_of(image)[1])) == (0, first, 3)
    tkm("pull", image, pulled := tmp_path / "pulled")
    assert (sorted(os.listdir(pulled)), (pulled / "changed").read_text()) == (["changed", "large"], "two")


def test_the_listing_of_a_base_that_the_key_has_not_signed_is_not_believed(
    large, image, proxied, registry_proxy, tmp_path
):
    (key := tmp_path / "key").write_bytes(issue("signer").key)
    tkm("push", proxied, *large[0])
    _, (layer,) = layers_of(image)

    for _ in range(2):  # The second base is signed.
        tkm("push", proxied, *large[0], "--base", proxied, "--key", key)

    assert downloads_of(layer, registry_proxy) == 1


def test_the_layers_of_a_base_in_another_repository_are_copied(large, image, tmp_path):
    digest = tkm_json("push", base := f"oci:{tmp_path}/base", *large[0])["digest"]
    tkm("push", image, *large[0], "--base", f"{base}@{digest}")
    assert tkm_json("pull", image, tmp_path / "pulled")["digest"] == digest


@pytest.mark.slow
def test_a_tree_of_several_layers_stores_a_duplicate_once_and_can_be_a_base(triton_cache, image, tmp_path):
    first, last = sorted((cache := triton_cache()).iterdir())
    for entry in (first, last):
        (entry / "matmul.ttir").write_bytes(bytes(130 << 20))
    (first / "matmul.llir").write_bytes(noise := os.urandom(1 << 20).hex().encode())
    (last / "matmul.ttgir").write_bytes(noise)

    assert tkm_json("push", image, cache)["trees"][0]["packedSize"] < 0.8 * len(noise)
    version, layers = layers_of(image)
    run_triton(cache, shapes=NEW_SHAPE)
    tkm("push", image, cache, "--base", image)

    assert (version, len(layers), layers_of(image)[1][:-1]) == ("2", 2, layers)
    tkm("pull", image, pulled := tmp_path / "pulled")
    assert (pulled / last.name / "matmul.ttgir").read_bytes() == noise
    assert run_triton(pulled).all_hit
