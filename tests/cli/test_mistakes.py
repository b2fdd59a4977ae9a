"""Wrong answers from a registry, damaged files, and arguments that were not meant as they read."""

import json

import pytest

from harness.faults.proxy import reply
from harness.workloads import run_triton, tkm, tkm_json
from tkm.oci.limits import Limits

PAGE = reply(200, "<html>Sign in</html>")


def error(status, message):
    return reply(status, json.dumps({"errors": [{"code": "DENIED", "message": message}]}))


@pytest.mark.parametrize("format", ["tkm", "mcv"])
@pytest.mark.parametrize("redirects", [False, True])
def test_a_push_to_a_sign_in_page_fails(triton_cache, proxied, registry_proxy, format, redirects):
    if redirects:
        registry_proxy.inject(reply(302, Location="/sign-in"), lambda each: each.path != "/sign-in", times=None)
    registry_proxy.inject(PAGE, times=None)

    done = tkm("push", proxied, triton_cache(), "--format", format, status=1)

    assert "sign-in page" in done.stderr
    assert "sha256:" not in done.stdout


def test_a_push_fails_if_only_the_manifest_meets_a_sign_in_page(triton_cache, proxied, registry_proxy):
    registry_proxy.inject(PAGE, lambda each: "/manifests/" in each.path, times=None)
    assert "did not store the manifest" in tkm("push", proxied, triton_cache(), status=1).stderr


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (403, "quota exceeded", ""),
        (404, "project not found", "Create the repository first"),
        (413, "too big", "Raise the limit on uploads"),
        (400, "invalid name", ""),
    ],
)
def test_a_refused_push_quotes_the_registry(triton_cache, proxied, registry_proxy, status, message, advice):
    registry_proxy.inject(error(status, message), lambda each: each.method in ("POST", "PUT"), times=None)

    said = tkm("push", proxied, triton_cache(), status=1).stderr

    assert message in said
    assert advice in said
    assert not any(wrong in said for wrong in ("log in", "or push it"))


@pytest.mark.parametrize(
    ("part", "status", "advice"),
    [
        ("/blobs/", 403, ""),
        ("/blobs/", 413, "Raise the limit on uploads"),
        ("/manifests/", 404, "Create the repository first"),
        ("/manifests/", 400, ""),
    ],
)
def test_a_push_that_is_refused_later_quotes_the_registry(triton_cache, proxied, registry_proxy, part, status, advice):
    # The registry may already hold these layers from another test, and the push would then skip their upload.
    registry_proxy.inject(reply(404), lambda each: each.method == "HEAD" and "/blobs/" in each.path, times=None)
    refusal = error(status, "quota exceeded")
    registry_proxy.inject(refusal, lambda each: each.method in ("PATCH", "PUT") and part in each.path, times=None)

    said = tkm("push", proxied, triton_cache(), status=1).stderr

    assert "quota exceeded" in said
    assert advice in said
    assert not any(wrong in said for wrong in ("log in", "or push it"))


def test_a_push_that_would_be_denied_fails_before_it_packs(triton_cache, proxied, registry_proxy):
    registry_proxy.inject(error(403, "access denied"), lambda each: each.method == "POST", times=None)
    tkm("push", proxied, triton_cache(), status=4)
    assert not [each.path for each in registry_proxy.seen if "sha256:" in each.path], "it had a layer's digest"


def test_terminal_escapes_are_shown_as_text(proxied, registry_proxy, tmp_path):
    registry_proxy.inject(error(400, "\x1b[2Jgone"), times=None)
    assert "?[2Jgone" in tkm("inspect", proxied, status=1).stderr
    (odd := tmp_path / "\x1b[2Jempty").mkdir()
    assert "?[2Jempty" in tkm("push", f"oci:{tmp_path}/image", odd, status=1).stderr


@pytest.mark.parametrize(
    ("damage", "warning"),
    [
        pytest.param(lambda content: bytes(len(content)), "replaced 1 damaged", id="zeroed"),
        pytest.param(lambda content: content[:4096].ljust(len(content), b"\0"), "replaced 1 damaged", id="half zeroed"),
        pytest.param(lambda content: content[:100], "replaced 1 damaged", id="cut"),
        pytest.param(lambda content: content + b"more", "kept 1 files that differ", id="different"),
    ],
)
def test_a_pull_replaces_a_damaged_binary_and_reports_a_different_one(triton_cache, tmp_path, damage, warning):
    tkm("push", image := f"oci:{tmp_path}/image", cache := triton_cache())
    right = (cubin := next(cache.glob("*/*.cubin"))).read_bytes()
    cubin.write_bytes(damage(right))

    assert warning in tkm("pull", image, cache).stderr

    assert cubin.read_bytes() == (right if "replaced" in warning else damage(right))


def test_a_cuda_version_is_not_taken_for_a_target(triton_cache, tmp_path):
    assert "version" in tkm("push", f"oci:{tmp_path}/image", triton_cache(), "--target", "cuda:12.4", status=2).stderr


def test_a_quoted_tilde_means_the_home_directory(triton_cache, tmp_path):
    options = {"env": {"HOME": str(tmp_path)}, "cwd": triton_cache(into=tmp_path / "cache")}
    tkm("push", "oci:~/image", "~/cache", **options)
    tkm("pull", "oci:~/image", "~/pulled", **options)
    assert not list(tmp_path.rglob("~"))
    assert run_triton(tmp_path / "pulled").all_hit


def test_a_huge_file_is_refused_without_being_read(tmp_path):
    with (huge := tmp_path / "huge").open("wb") as file:
        file.truncate(5 << 30)
    assert "larger than 16 MiB" in tkm("inspect", "127.0.0.1:1/a", "--ca-file", huge, status=1).stderr


def test_a_push_refuses_exactly_the_depth_that_a_pull_would(tmp_path):
    flags = f"oci:{tmp_path}/image", f"--opaque=data:DATA={tmp_path}/source", "--target=cuda:90"
    (deepest := tmp_path.joinpath("source", *"d" * (Limits.path_depth - 1))).mkdir(parents=True)
    (deepest / "file").write_text("content")
    tkm("push", *flags)
    assert tkm_json("pull", flags[0], tmp_path / "pulled")["trees"][0]["files"] == 1

    (deepest / "d").mkdir()
    (deepest / "d/file").write_text("content")
    assert "pathDepth" in tkm("push", *flags, status=1).stderr
