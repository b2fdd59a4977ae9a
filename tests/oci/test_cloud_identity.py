"""The vendors' real libraries, against stand-ins for their clouds."""

import asyncio
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import harness
from harness.fakes.clouds import ACR, ARTIFACT_REGISTRY, ECR, ELSEWHERE, HOSTS
from harness.workloads import tkm
from tkm._config import Config
from tkm.oci import cloud_identity
from tkm.oci import clouds as cloud_hosts
from tkm.oci.access import open_repository
from tkm.oci.client import Registries
from tkm.oci.cloud_identity import CloudLoginFailed
from tkm.oci.clouds import Cloud, CloudRegistry, cloud_registry
from tkm.oci.credentials import Credential
from tkm.oci.errors import AccessDenied, ImageNotFound, RegistryRefused
from tkm.oci.manifests import Descriptor
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("123456789012.dkr.ecr.eu-west-1.amazonaws.com", CloudRegistry(Cloud.AWS, "eu-west-1")),
        ("123456789012.dkr.ecr.cn-north-1.amazonaws.com.cn:443", CloudRegistry(Cloud.AWS, "cn-north-1")),
        ("123456789012.dkr-ecr-fips.us-gov-west-1.on.aws", CloudRegistry(Cloud.AWS, "us-gov-west-1", is_fips=True)),
        ("us-central1-docker.pkg.dev", CloudRegistry(Cloud.GOOGLE)),
        ("docker.me-central2.rep.pkg.dev", CloudRegistry(Cloud.GOOGLE)),
        ("eu.gcr.io", CloudRegistry(Cloud.GOOGLE)),
        ("acme-a1b2.azurecr.io", CloudRegistry(Cloud.AZURE)),
        ("acme.eastus2.geo.azurecr.io", CloudRegistry(Cloud.AZURE)),
        ("123456789012.dkr.ecr.s3-us-west-2.amazonaws.com", None),
        ("123456789012.dkr.ecr.eu-west-1.amazonaws.com.example.com", None),
        ("us-docker.pkg.dev.example.com", None),
        ("notgcr.io", None),
        ("acme.azurecr.io:5000", None),
        ("acme.azurecr.io.example.com", None),
        ("acme-azurecr.io", None),
        ("public.ecr.aws", None),
    ],
)
def test_only_a_clouds_own_host_names_are_recognized(host, expected):
    assert cloud_registry(host) == expected


@pytest.mark.parametrize(
    ("image", "namespace", "is_allowed"),
    [
        ("acme.azurecr.io/a/kernels", "team-a", True),
        ("acme.azurecr.io/a/kernels", "team-b", False),
        ("acme.azurecr.io/ab", "team-a", False),
        ("acme.azurecr.io/shared/kernels", "team-b", True),
        ("acme.azurecr.io/shared/kernels", "guest", False),
        ("gcr.io/acme/kernels", None, True),
        ("gcr.io/acme/kernels", "team-a", False),
        ("quay.io/acme/kernels", None, False),
        ("acme.azurecr.io/b", None, False),
    ],
)
async def test_tkms_own_identity_is_lent_only_as_the_configuration_says(image, namespace, is_allowed):
    rules = [
        {"repositories": ["acme.azurecr.io/a"], "namespaces": ["team-a"]},
        {"repositories": ["acme.azurecr.io/shared"], "namespaces": ["team-*"]},
        {"repositories": ["*/acme"]},
    ]
    for config, expected in (
        (Config.model_validate({"registries": {"cloudIdentity": rules}}), is_allowed),
        (Config(), False),
    ):
        found = await config.registries.providers().credential_for(parse_reference(image), namespace=namespace)
        assert (found is not None) == expected


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"repositories": ["quay.io/acme"]}, "quay.io is not a host of ECR, Artifact Registry or ACR"),
        ({"namespaces": ["a"]}, "Field required"),
        ({"repositories": ["gcr.io"], "namespaces": ["a, b"]}, "must be one namespace's name"),
    ],
)
def test_a_rule_that_could_never_apply_is_refused(rule, complaint):
    with pytest.raises(ValueError, match=complaint):
        Config.model_validate({"registries": {"cloudIdentity": [rule]}})


@pytest.fixture
async def open_as(clouds, repository, monkeypatch):
    """Gives this process an identity, and opens the test's repository in that cloud."""
    for name in ("_ECR", "_ARTIFACT_REGISTRY", "_ACR"):
        monkeypatch.setattr(cloud_hosts, name, getattr(cloud_hosts, name))  # Undo the next line after the test.
    runpy.run_path(str(Path(harness.__file__).parent / "fakes/cloud_site/sitecustomize.py"))

    async def open(way, account="pusher", *, host=None, logins=(), to_push=True):
        for name, value in clouds.env(way, account).items():
            monkeypatch.setenv(name, value)
        reference = parse_reference(f"{host or HOSTS[way]}/{repository}:v1")
        return await open_repository(registries, reference, logins, to_push=to_push)

    async with Registries(NetworkOptions((clouds.ca_file,))) as registries:
        yield open


async def upload(repository, content=b"kernels"):
    await repository.put_blob(Descriptor.of("application/octet-stream", content), content)


@pytest.mark.parametrize("way", HOSTS)
async def test_each_kind_of_identity_logs_in_once_and_stays_out_of_this_process(clouds, open_as, way):
    repository = await open_as(way)
    await asyncio.gather(*(upload(repository, f"{way} {number}".encode()) for number in range(4)))
    assert clouds.logins == ["pusher"]
    assert not {"botocore", "google.auth", "azure.identity"} & set(sys.modules)


@pytest.mark.parametrize("way", ["irsa", "gke", "aks"])
async def test_a_refusal_gives_the_clouds_reason_and_no_token(open_as, way):
    with pytest.raises(CloudLoginFailed, match=f"cannot log in to {HOSTS[way]}.*does not trust this account") as raised:
        await upload(await open_as(way, "stranger"))
    assert "eyJ" not in str(raised.value)


@pytest.mark.parametrize(
    ("host", "advice"),
    [(ECR, "eks.amazonaws.com/role-arn"), (ARTIFACT_REGISTRY, "Federation for GKE"), (ACR, "workload.identity/use")],
)
async def test_a_pod_without_an_identity_is_told_how_to_get_one(open_as, host, advice):
    with pytest.raises(AccessDenied, match=f"anonymous.*there is none here.*{advice}"):
        await open_as(None, host=host, to_push=False)


async def test_the_nodes_role_is_turned_off_by_default(open_as, tmp_path, monkeypatch):
    """The real library must never run without this variable in a test, so a module that reports it takes its place."""
    repository = await open_as(None, host=ECR)
    (tmp_path / "botocore.py").write_text("import os; raise OSError('off: ' + os.environ['AWS_EC2_METADATA_DISABLED'])")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    with pytest.raises(CloudLoginFailed, match="off: true"):
        await upload(repository)


async def test_the_libraries_do_not_check_a_private_ca_strictly_on_python_3_13(open_as, tmp_path, monkeypatch):
    repository = await open_as(None, host=ECR)
    (tmp_path / "botocore.py").write_text(
        "import ssl, sys, urllib3.util\n"
        "sys.version_info = (3, 13)\n"
        "context = urllib3.util.create_urllib3_context()\n"
        "raise OSError(f'{context.verify_mode.name}, strict: {ssl.VERIFY_X509_STRICT in context.verify_flags}')"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(CloudLoginFailed, match="CERT_REQUIRED, strict: False"):
        await upload(repository)


async def test_a_missing_library_is_named_with_the_extra(open_as, tmp_path, monkeypatch):
    repository = await open_as("irsa")
    (tmp_path / "botocore.py").write_text("raise ModuleNotFoundError(name='botocore')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(CloudLoginFailed, match=r"botocore is not installed.*\[cloud\]"):
        await upload(repository)


async def test_a_token_is_renewed_early_and_outlasts_an_outage_of_its_service(clouds, open_as, monkeypatch):
    passed = 0
    monkeypatch.setattr(cloud_identity, "time", SimpleNamespace(monotonic=lambda: passed))
    clouds.lifetime = 1000
    repository = await open_as("gke")

    async def upload_at(seconds):
        """The registry has forgotten its own short-lived tokens each time, so it asks for the cloud's again."""
        nonlocal passed
        passed = seconds
        clouds.tokens = {token: use for token, use in clouds.tokens.items() if use[0] != "bearer"}
        await upload(repository)
        return len(clouds.logins)

    assert [await upload_at(seconds) for seconds in (0, 400, 600)] == [1, 1, 2]
    clouds.is_down = True
    assert await upload_at(1200) == 2
    with pytest.raises(CloudLoginFailed):
        await upload_at(1700)
    clouds.is_down = False
    with pytest.raises(CloudLoginFailed):  # The failure is remembered for a moment.
        await upload_at(1701)
    assert await upload_at(1720) == 3


async def test_a_token_goes_to_no_other_host(clouds, open_as):
    with pytest.raises(AccessDenied, match="anonymously"):
        await upload(await open_as("gke", host=ELSEWHERE))
    for clouds.realm_host in (ELSEWHERE, ACR):
        with pytest.raises(RegistryRefused, match=f"asked for a login at https://{clouds.realm_host}"):
            await upload(await open_as("gke"))
    assert clouds.logins == []


async def test_a_login_wins_over_the_identity_which_is_tried_only_if_it_cannot_pull(clouds, open_as):
    def static(account):
        return [Credential(**clouds.static_login(account))]

    await upload(await open_as("irsa", logins=static("pusher")))
    with pytest.raises(AccessDenied, match=r"^the credentials may not push"):
        await upload(await open_as("irsa", logins=static("puller")), b"refused")
    assert clouds.logins == []
    with pytest.raises(ImageNotFound, match=r"may not pull.*does not exist"):
        await open_as("irsa", logins=static("nobody"), to_push=False)
    assert clouds.logins == ["pusher"]


@pytest.mark.slow
def test_the_cli_pushes_with_its_identity_and_needs_none_for_a_public_image(clouds, repository, triton_cache):
    image = f"{ARTIFACT_REGISTRY}/{repository}:v1"
    refused = tkm("push", image, cache := triton_cache(), env=clouds.env("gke", "puller"), status=4)
    assert "the credentials of the Google Cloud identity may not push" in refused.stderr
    tkm("push", image, cache, env=clouds.env("gke"))
    clouds.is_public = True
    tkm("inspect", image, env=clouds.env("gke"))
    assert clouds.logins == ["puller", "pusher"]
