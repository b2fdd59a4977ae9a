"""Private CAs whose certificates have no key usage and no key identifiers, which curl and Go accept."""

import json
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.faults.proxy import tunnelling_proxy
from harness.servers.registry import docker_registry
from tkm._common.certificates import KeyPair, _general_name
from tkm.kube import Client
from tkm.oci.client import Registries
from tkm.oci.errors import ImageNotFound, RegistryRefused
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference
from tkm.testing._process import free_port

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def strict_by_default(monkeypatch):
    """Gives every version of Python the default of 3.13, which TKM's image runs."""
    usual = ssl.create_default_context

    def create_default_context(*arguments, **options):
        context = usual(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_default_context)


def bare_pki(directory, host="127.0.0.1", days_left=1):
    """Writes a server's tls.crt and tls.key, and their CA as ca.crt."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def certificate(name, key, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={each}") for each in (name, "CA"))
        end = datetime.now(UTC) + timedelta(days_left if name == "server" else 1)
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, end - timedelta(9), end)
        signed = builder.add_extension(extension, critical=False).sign(ca_key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    KeyPair(certificate("server", key, x509.SubjectAlternativeName([_general_name(host)])), pem).write(directory)
    (directory / "ca.crt").write_bytes(certificate("CA", ca_key, x509.BasicConstraints(ca=True, path_length=None)))
    return directory


async def look_up(host, *ca_files):
    async with Registries(NetworkOptions(ca_files)) as registries:
        await registries.open(parse_reference(f"{host}/absent")).manifest()


async def test_a_registrys_ca_is_accepted_from_a_file_or_from_the_system_and_not_otherwise(tmp_path, monkeypatch):
    pki = bare_pki(tmp_path / "pki")
    with docker_registry(tmp_path, f"127.0.0.1:{free_port()}", tls=pki) as host:
        with pytest.raises(RegistryRefused, match="is not trusted"):
            await look_up(host)
        with pytest.raises(ImageNotFound):
            await look_up(host, pki / "ca.crt")
        monkeypatch.setenv("SSL_CERT_FILE", str(pki / "ca.crt"))
        with pytest.raises(ImageNotFound):
            await look_up(host)


@pytest.mark.parametrize(
    ("flaw", "cause"), [({"host": "other.invalid"}, "for another host: use a name"), ({"days_left": -1}, "expired")]
)
async def test_the_name_and_the_dates_are_still_verified(tmp_path, flaw, cause):
    pki = bare_pki(tmp_path / "pki", **flaw)
    with (
        docker_registry(tmp_path, f"127.0.0.1:{free_port()}", tls=pki) as host,
        pytest.raises(RegistryRefused, match=cause),
    ):
        await look_up(host, pki / "ca.crt")


async def test_the_api_server_is_reached_through_a_proxy_with_such_a_ca(control_plane, tmp_path, monkeypatch):
    pki = bare_pki(tmp_path / "pki")
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pki / "tls.crt", pki / "tls.key")
    monkeypatch.setenv("SSL_CERT_FILE", str(pki / "ca.crt"))
    config = json.loads(control_plane.kubeconfig.read_text())
    async with tunnelling_proxy(int(control_plane.url.rpartition(":")[2]), tls) as (url, heard):
        config["clusters"][0]["cluster"] |= {"proxy-url": url}
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        async with Client.from_environment(field_manager="test", kubeconfig=tmp_path / "kubeconfig") as client:
            assert (await client.request("GET", "/version"))["major"] == "1"
    assert len(heard) == 1
