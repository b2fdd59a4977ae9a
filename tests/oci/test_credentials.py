import asyncio
import base64
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.servers.private_registry import PASSWORD, REFRESH_TOKEN, USER, auth
from harness.workloads import tkm
from tkm.oci.auth import parse_challenge
from tkm.oci.credentials import BadCredentials, Credential, DockerConfig, matches, matching
from tkm.oci.logins import Provider, Providers
from tkm.oci.reference import parse_reference
from tkm.testing import eventually


@pytest.mark.parametrize(
    ("key", "image", "fits"),
    [
        ("quay.io", "quay.io/acme/kernels", True),
        ("https://quay.io/v2/", "quay.io/acme/kernels", True),
        ("https://index.docker.io/v1/", "acme/kernels", True),
        ("quay.io/acme", "quay.io/acme/kernels", True),
        ("quay.io/acme/kernels/", "quay.io/acme/kernels", True),
        ("*.dkr.ecr.*.amazonaws.com", "1.dkr.ecr.eu-west-1.amazonaws.com/kernels", True),
        ("[::1]:5000", "[::1]:5000/kernels", True),
        ("quay.io/other", "quay.io/acme/kernels", False),
        ("quay.io", "quay.io:8443/acme/kernels", False),
        ("quay.io", "quay.io.example.com/kernels", False),
        ("*.io", "eu.gcr.io/kernels", False),
    ],
)
def test_keys_match_as_for_the_kubelet(key, image, fits):
    assert matches(key, parse_reference(image)) == fits


def test_the_most_specific_key_is_tried_first():
    keys = {"*.io": 3, "https://quay.io": 2, "quay.io/acme": 1}
    assert matching(keys, parse_reference("quay.io/acme/kernels")) == [1, 2, 3]


@pytest.mark.parametrize(
    "config",
    [
        {"auths": {"quay.io": {"username": "me", "password": "a:b"}}},
        {"auths": {"quay.io": {"auth": base64.b64encode(b"me:a:b\n").decode().rstrip("=") + "\r\n"}}},
        {"quay.io": {"auth": "bWU6YTpi", "email": "me@example.com"}},
    ],
)
def test_entries_as_tools_and_people_write_them(config):
    parsed = DockerConfig.parse("\ufeff" + json.dumps(config, indent=2).replace("\n", "\r\n"))
    assert parsed.credentials_for(parse_reference("quay.io/x")) == [Credential("me", "a:b")]


values = st.recursive(
    st.none() | st.integers() | st.text().map("s3cret".__add__),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["auths", "quay.io", "auth", "password"]), inner),
)


@given(st.text() | values.map(json.dumps))
def test_no_configuration_crashes_or_is_quoted(text):
    try:
        said = DockerConfig.parse(text).credentials_for(parse_reference("quay.io/x"))
    except BadCredentials as error:
        said = error
    assert "s3cret" not in repr(said)


@given(st.dictionaries(st.sampled_from(["realm", "service", "scope"]), st.text().filter(str.isprintable)))
def test_a_challenge_is_read_whatever_its_values_hold(parameters):
    quoted = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in parameters.items())
    assert parse_challenge("Bearer " + ",".join(quoted)) == ("bearer", parameters)


@pytest.mark.parametrize("private", ["basic", "token"], indirect=True)
def test_the_cli_logs_in_with_dockers_configuration(private, repository, triton_cache, tmp_path):
    image = f"{private.host}/{repository}:v1"
    docker = tmp_path / "docker"
    assert "add its CA" in tkm("inspect", image, status=1).stderr
    assert "anonymous" in tkm("push", image, triton_cache(), env=private.env(docker, {}), status=4).stderr
    refused = tkm("inspect", image, env=private.env(docker, {"auths": {private.host: auth("wr0ng")}}), status=4)
    assert "credentials" in refused.stderr
    assert "wr0ng" not in refused.stderr

    tkm("push", image, triton_cache(), env=private.env(docker))
    tkm("pull", image, tmp_path / "out", env=private.env(docker))
    assert len(list((tmp_path / "out").iterdir())) == 2


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("private", ["token"], indirect=True)
@pytest.mark.parametrize(("user", "secret"), [(USER, PASSWORD), ("<token>", REFRESH_TOKEN)])
def test_the_cli_asks_a_credential_helper(private, repository, tmp_path, user, secret):
    image = f"{private.host}/{repository}:absent"
    env = private.env(tmp_path, {"credsStore": "other", "credHelpers": {private.host: "vault"}}) | {
        "PATH": str(tmp_path)
    }
    assert "cannot run docker-credential-vault" in tkm("inspect", image, env=env, status=1).stderr
    answer = json.dumps({"Username": user, "Secret": secret}, ensure_ascii=False)
    script(
        tmp_path / "docker-credential-vault",
        f"read host; [ $1 = get ] && [ $host = {private.host} ] && echo '{answer}'",
    )
    assert "does not exist: check the name" in tkm("inspect", image, env=env, status=3).stderr


async def test_a_provider_is_asked_once_for_what_it_matches_and_is_never_quoted(tmp_path):
    answer = {"cacheDuration": "5m0s", "auth": {"*.example.com": {"username": "me", "password": "s3cret"}}}
    plugin = script(tmp_path / "plugin", f"cat >>$1; echo '{json.dumps(answer)}'; exit $STATUS")

    def providers(status):
        return Providers([Provider([plugin, tmp_path / "asked"], ["*.example.com"], {"STATUS": status})])

    working = providers("0")
    reference = parse_reference("eu.example.com/kernels:v1")
    assert await working.credential_for(parse_reference("quay.io/kernels"), namespace="a") is None
    for _ in range(2):
        assert await working.credential_for(reference, namespace="a") == Credential("me", "s3cret")
    assert json.loads((tmp_path / "asked").read_text())["image"] == "eu.example.com/kernels"
    with pytest.raises(BadCredentials, match=r"plugin exited with 3 for eu\.example\.com/kernels$"):
        await providers("3").credential_for(reference, namespace="a")


async def test_a_program_is_killed_when_its_caller_stops_waiting(tmp_path):
    plugin = script(tmp_path / "plugin", "echo $$ >$1; exec sleep 1000")
    providers = Providers([Provider([plugin, pid := tmp_path / "pid"], ["example.com"])])
    asking = asyncio.create_task(providers.credential_for(parse_reference("example.com/kernels"), namespace=None))
    await eventually(lambda: pid.exists() and pid.read_text())
    asking.cancel()
    await eventually(lambda: not Path("/proc", pid.read_text().strip()).exists(), timeout=30)
