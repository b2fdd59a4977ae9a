"""Real cosign is the oracle."""

import base64
import json
import textwrap

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given
from hypothesis import strategies as st

from harness.fakes.images import HandMadeLayout
from harness.faults.proxy import corrupt, reply
from harness.servers.registry import crane
from harness.servers.signing import PASSWORD, PEM, SPKI, Sigstore, attach
from harness.workloads import tkm, tkm_json
from tkm._common.errors import TkmError
from tkm.oci.client import Registries
from tkm.oci.manifests import Descriptor
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference
from tkm.oci.signing import formats
from tkm.oci.signing.keyless import Identity, TrustedRoot
from tkm.oci.signing.keys import BadKey, parse_private_key, parse_public_key
from tkm.oci.signing.sign import sign
from tkm.oci.signing.verify import verify

GITHUB = "https://token.actions.githubusercontent.com"
WORKFLOW = "https://github.com/acme/kernels/build.yml@refs/tags/v1"
both_formats = pytest.mark.parametrize("legacy", [False, True], ids=["bundle", "legacy"])


def some_image(image, directory):
    layout = HandMadeLayout(directory / image.rpartition(":")[2])
    layout.tag(layout.image({"name": image}, ("+gzip", {"file": b""})))
    return crane("push", layout.path, image)


@pytest.fixture
def pinned(image, tmp_path):
    return some_image(image, tmp_path)


@pytest.fixture
def alice(cosign):
    return parse_public_key(cosign.public().read_text())


async def verdict(image, *signers):
    async with Registries(NetworkOptions(attempts=1)) as registries:
        repository = registries.open(parse_reference(image))
        try:
            return await verify(repository, image.partition("@")[2], [signers]) and "Verified"
        except TkmError as error:
            return error.reason


@both_formats
async def test_only_the_named_keys_signature_of_this_image_counts(cosign, alice, pinned, legacy):
    assert await verdict(pinned, alice) == "Unsigned"
    cosign.attest(pinned, legacy=legacy)
    assert await verdict(pinned, alice) == "AttestationOnly"
    cosign.sign(pinned, "bob", legacy=legacy)
    assert await verdict(pinned, alice) == "WrongKey"
    cosign.sign(pinned, legacy=legacy)
    assert await verdict(pinned, alice) == "Verified"


async def test_a_bundle_does_not_hide_a_legacy_signature_and_junk_hides_nothing(cosign, alice, pinned):
    cosign.sign(pinned, legacy=True)
    cosign.sign(pinned, "bob")
    await attach(pinned, ["junk"])
    assert await verdict(pinned, alice) == "Verified"


@both_formats
async def test_a_signature_moved_from_another_image_is_refused(cosign, alice, image, pinned, tmp_path, legacy):
    other = some_image(f"{image}-other", tmp_path)
    cosign.sign(other, legacy=legacy)
    tags = [each.replace("@sha256:", ":sha256-") + (".sig" if legacy else "") for each in (other, pinned)]
    crane("copy", *tags)
    assert await verdict(pinned, alice) == "SignatureForAnotherImage"


async def test_bundles_are_found_by_the_referrers_api_on_any_page(cosign, alice, pinned, registry, registry_proxy):
    cosign.sign(pinned)
    index = crane("manifest", pinned.replace("@sha256:", ":sha256-"))
    kind = "application/vnd.oci.image.index.v1+json"
    nothing = json.dumps({"schemaVersion": 2, "manifests": []})
    registry_proxy.inject(reply(404), lambda each: "/manifests/sha256-" in each.path, times=None)
    registry_proxy.inject(reply(200, index, Content_Type=kind), lambda each: "page" in each.query)
    link = '<?page=2>; rel="next"'
    registry_proxy.inject(reply(200, nothing, Content_Type=kind, Link=link), lambda each: "/referrers/" in each.path)
    assert await verdict(pinned.replace(registry, registry_proxy.address), alice) == "Verified"


@pytest.mark.parametrize(
    ("fault", "path", "reason"),
    [
        (reply(503), "/referrers/", "RegistryUnavailable"),
        (reply(507), "/referrers/", "RegistryRefused"),
        (reply(403), "/manifests/sha256-", "AccessDenied"),
        (reply(500), "/blobs/", "RegistryUnavailable"),
        (corrupt, "/blobs/", "DigestMismatch"),
    ],
)
async def test_a_registrys_failure_is_never_unsigned(
    cosign, alice, pinned, registry, registry_proxy, fault, path, reason
):
    cosign.sign(pinned)
    registry_proxy.inject(fault, lambda exchange: path in exchange.path, times=None)
    assert await verdict(pinned.replace(registry, registry_proxy.address), alice) == reason


def test_cosign_accepts_what_the_cli_signs_with_its_encrypted_key(cosign, image, triton_cache, tmp_path):
    env = {"COSIGN_PASSWORD": PASSWORD}
    key = ("--key", cosign.key())
    cache = triton_cache()
    assert "needs a password" in tkm("push", image, cache, *key, status=1).stderr
    assert "password is wrong" in tkm("push", image, cache, *key, env={"COSIGN_PASSWORD": "?"}, status=1).stderr
    tkm("inspect", image, status=3)

    digest = tkm_json("push", image, cache, *key, env=env)["digest"]
    cosign.verify(image, "bob", succeeds=False)
    assert "another signer" in tkm("pull", image, tmp_path / "out", "--key", cosign.public("bob"), status=7).stderr
    assert not (tmp_path / "out").exists()
    for _ in range(2):
        tkm("sign", image, "--key", cosign.key("bob"), env=env)

    for name in ("alice", "bob"):
        cosign.verify(image, name)
        cosign.verify(image, name, legacy=True)
    assert len(json.loads(crane("manifest", image.replace(":v1", f":{formats.legacy_tag(digest)}")))["layers"]) == 2
    assert tkm_json("verify", image, "--key", cosign.public("bob"))["digest"] == digest
    tkm("pull", image, tmp_path / "out", "--key", cosign.public())


@pytest.mark.parametrize(
    "make", [lambda: rsa.generate_private_key(65537, 3072), lambda: ec.generate_private_key(ec.SECP384R1())]
)
async def test_other_types_of_key_work_in_both_directions(cosign, pinned, image, tmp_path, make):
    pem = make().private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "plain.pem").write_bytes(pem)
    cosign("import-key-pair", f"--key={tmp_path}/plain.pem", f"--output-key-prefix={tmp_path}/imported")
    key = parse_private_key((tmp_path / "imported.key").read_text(), PASSWORD)
    assert key.public == parse_private_key(pem.decode(), "").public

    cosign.sign(pinned, str(tmp_path / "imported"))
    assert await verdict(pinned, key.public) == "Verified"

    other = some_image(f"{image}-other", tmp_path)
    async with Registries() as registries:
        repository = registries.open(parse_reference(other))
        await sign(repository, await repository.manifest(), key)
    digest = "sha256" if len(key.public.der) > 200 else "sha384"  # cosign does not infer it
    flags = f"--key={tmp_path}/imported.pub", f"--signature-digest-algorithm={digest}", "--insecure-ignore-tlog"
    cosign("verify", *flags, other)


async def test_keyless_signatures_count_by_issuer_and_subject_under_the_trusted_root(pinned, tmp_path):
    ours = Sigstore(tmp_path / "ours.json")
    foreign = Sigstore(tmp_path / "foreign.json")
    digest = pinned[-71:]
    root = TrustedRoot(ours.root_file)
    workflow = Identity(GITHUB, WORKFLOW, root)

    await attach(pinned, foreign.bundle(digest, GITHUB, WORKFLOW))
    await attach(pinned, ours.bundle(digest, GITHUB, WORKFLOW, logged_after=900))
    unlogged = ours.bundle(digest, GITHUB, WORKFLOW)
    unlogged["verificationMaterial"]["tlogEntries"] = ours.bundle(digest, GITHUB, WORKFLOW)["verificationMaterial"][
        "tlogEntries"
    ]
    await attach(pinned, unlogged)
    assert await verdict(pinned, workflow) == "UntrustedCertificate"

    await attach(pinned, ours.bundle(digest, GITHUB, "mallory@example.com"))
    await attach(pinned, ours.bundle(digest, "https://accounts.example.com", WORKFLOW))
    assert await verdict(pinned, workflow) == "WrongIdentity"
    await attach(pinned, ours.bundle(f"sha256:{'0' * 64}", GITHUB, WORKFLOW))
    assert await verdict(pinned, workflow) == "SignatureForAnotherImage"

    await attach(pinned, ours.bundle(digest, GITHUB, WORKFLOW))
    assert await verdict(pinned, workflow) == "Verified"
    assert await verdict(pinned, Identity(GITHUB, "https://github.com/acme/*", root)) == "Verified"
    assert await verdict(pinned, Identity(GITHUB, WORKFLOW, TrustedRoot())) == "UntrustedCertificate"
    tkm("verify", pinned, "--issuer", GITHUB, "--subject", WORKFLOW, "--trusted-root", ours.root_file)


async def test_cosign_accepts_the_keyless_bundles_of_these_tests(cosign, pinned, tmp_path):
    sigstore = Sigstore(tmp_path / "root.json")
    await attach(pinned, sigstore.bundle(pinned[-71:], GITHUB, WORKFLOW))
    flags = f"--trusted-root={sigstore.root_file}", f"--certificate-oidc-issuer={GITHUB}"
    cosign("verify", *flags, f"--certificate-identity={WORKFLOW}", pinned)
    cosign("verify", *flags, "--certificate-identity=mallory@example.com", pinned, succeeds=False)


async def test_keyless_in_the_old_format_is_refused_with_the_way_out(pinned):
    payload = {"critical": {"type": formats.LEGACY_TYPE, "image": {"docker-manifest-digest": pinned[-71:]}}}
    await attach(pinned, payload, formats.LEGACY_LAYER, {"dev.sigstore.cosign/certificate": "PEM"})
    assert "sign it again with cosign 3" in tkm("verify", pinned, "--issuer=a", "--subject=b", status=7).stderr


@pytest.mark.parametrize(
    "paste",
    [
        lambda pem: "\ufeff" + pem.replace("\n", "\r\n"),
        lambda pem: textwrap.indent(pem, "      "),
        lambda pem: pem.replace("\n", " "),
        json.dumps,
    ],
)
def test_a_key_works_as_people_paste_it(cosign, alice, paste):
    assert parse_public_key(paste(cosign.public().read_text())) == alice
    assert parse_private_key(paste(cosign.key().read_text()), PASSWORD).public == alice


def test_what_is_no_usable_key_is_named(cosign):
    public = cosign.public().read_text()
    edwards = ed25519.Ed25519PrivateKey.generate().public_key().public_bytes(PEM, SPKI).decode()
    for text, complaint in {
        cosign.key().read_text(): "is a private key",
        public[:-30]: "cut short",
        public * 2: "2 PEM blocks",
        "cosign.pub": "not PEM",
        edwards: "not supported",
    }.items():
        with pytest.raises(BadKey, match=complaint):
            parse_public_key(text)


WORDS = "dsseEnvelope payload payloadType signatures sig critical image type subject digest _type predicateType".split()
WORDS += ["verificationMaterial", "docker-manifest-digest"]
documents = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(WORDS), inner)
        | inner.map(lambda value: base64.b64encode(json.dumps(value).encode()).decode())
    ),
)


@given(st.binary() | documents.map(lambda document: json.dumps(document).encode()))
def test_noise_crashes_no_parser_of_signatures(content):
    layer = Descriptor.of(formats.LEGACY_LAYER, content)
    for parsed in (formats.parse_bundle(content), formats.parse_legacy(content, layer)):
        assert parsed is None or parsed.is_attestation  # and so vouches for nothing


@given(st.sampled_from(["PUBLIC KEY", "PRIVATE KEY", "ENCRYPTED SIGSTORE PRIVATE KEY"]), st.binary(), st.text())
def test_noise_is_a_bad_key(label, body, before):
    text = f"{before}-----BEGIN {label}-----\n{base64.b64encode(body).decode()}\n-----END {label}-----"
    for parse in (parse_public_key, lambda text: parse_private_key(text, "")):
        with pytest.raises(BadKey):
            parse(text)


def test_an_append_signs_only_what_that_key_had_signed_and_no_key_is_echoed(cosign, image, triton_cache):
    env = {"COSIGN_PASSWORD": PASSWORD, "KEY": cosign.key().read_text()}
    key = ("--key", "env://KEY")
    append = "push", image, triton_cache("hip:gfx942"), "--append"
    tkm("push", image, triton_cache())
    assert "will not sign" in tkm(*append, *key, env=env, status=7).stderr
    assert "BEGIN" not in tkm("sign", image, f"--key={env['KEY']}", status=2).stderr
    tkm("sign", image, *key, env=env)
    assert "was signed, and the result is not" in tkm(*append).stderr
