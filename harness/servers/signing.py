"""Runs real cosign, and provides a private Sigstore: a certificate authority and its two logs."""

import base64
import hashlib
import json
import os
import struct
import subprocess
import time
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from tkm._common.certificates import _key_usage, issue
from tkm.oci.client import Registries
from tkm.oci.manifests import MANIFEST, Descriptor, Manifest, canonical_json
from tkm.oci.reference import parse_reference
from tkm.oci.signing import formats
from tkm.testing import program

PASSWORD = "correct horse"
DER = serialization.Encoding.DER
PEM = serialization.Encoding.PEM
SPKI = serialization.PublicFormat.SubjectPublicKeyInfo
LEGACY = "--new-bundle-format=false", "--use-signing-config=false", "--tlog-upload=false"


class Cosign:
    """Runs cosign without any Sigstore service, with two key pairs named alice and bob."""

    def __init__(self, directory):
        self.directory = directory

    def set_up(self):
        self.directory.mkdir()
        for name in ("alice", "bob"):
            self("generate-key-pair", f"--output-key-prefix={name}")
        self("signing-config", "create", "--out=signing.json")
        self("trusted-root", "create", "--out=root.json")

    def __call__(self, *arguments, succeeds=True):
        env = os.environ | {
            "COSIGN_PASSWORD": PASSWORD,
            "DOCKER_CONFIG": str(self.directory),
            "HOME": str(self.directory),
        }
        command = [program("cosign"), *map(str, arguments)]
        done = subprocess.run(command, env=env, cwd=self.directory, capture_output=True, text=True, check=False)
        assert (done.returncode == 0) == succeeds, done.stderr

    def key(self, name="alice"):
        return self.directory / f"{name}.key"

    def public(self, name="alice"):
        return self.directory / f"{name}.pub"

    def signer(self, name="alice"):
        return {"publicKey": self.public(name).read_text()}

    def sign(self, image, name="alice", legacy=False, verb=("sign",)):
        offline = LEGACY if legacy else ("--signing-config=signing.json", "--trusted-root=root.json")
        self(*verb, "--yes", f"--key={self.key(name)}", *offline, image)

    def attest(self, image, legacy=False):
        self.sign(image, legacy=legacy, verb=("attest", "--type=https://example.com/scan", "--predicate=root.json"))

    def verify(self, image, name="alice", legacy=False, succeeds=True):
        flags = "--insecure-ignore-tlog", f"--new-bundle-format={str(not legacy).lower()}"
        self("verify", f"--key={self.public(name)}", *flags, image, succeeds=succeeds)


def b64(content):
    return base64.b64encode(content).decode()


def sha256(content):
    return hashlib.sha256(content).digest()


class Key:
    def __init__(self):
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.der = self.private.public_key().public_bytes(DER, SPKI)
        self.id = sha256(self.der)

    def sign(self, content):
        return self.private.sign(content, ec.ECDSA(hashes.SHA256()))


class Sigstore:
    def __init__(self, root_file):
        self.root_file = root_file
        self._ct_log = Key()
        self._log = Key()
        pair = issue("test Fulcio")
        self._ca = x509.load_pem_x509_certificate(pair.certificate)
        self._ca_key = serialization.load_pem_private_key(pair.key, None)
        valid = {"start": "2020-01-01T00:00:00Z"}

        def log(key):
            public = {"rawBytes": b64(key.der), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": valid}
            about = {"baseUrl": "https://log.invalid", "hashAlgorithm": "SHA2_256"}
            return [{**about, "publicKey": public, "logId": {"keyId": b64(key.id)}}]

        authority = {
            "subject": {"organization": "test", "commonName": "test Fulcio"},
            "uri": "https://fulcio.invalid",
            "certChain": {"certificates": [{"rawBytes": b64(self._ca.public_bytes(DER))}]},
            "validFor": valid,
        }
        root = {"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}
        root |= {"tlogs": log(self._log), "ctlogs": log(self._ct_log), "certificateAuthorities": [authority]}
        root_file.write_text(json.dumps(root))

    def bundle(self, digest, issuer, subject, logged_after=0):
        """Returns a keyless signature bundle. Its certificate was issued 30 minutes ago, and was valid for ten."""
        key, issued = Key(), int(time.time()) - 1800
        certificate = self._certify(key, issuer, subject, issued)
        about = [{"digest": {"sha256": digest.removeprefix("sha256:")}}]
        payload = canonical_json(
            {"_type": formats.STATEMENT, "subject": about, "predicateType": formats.SIGN_PREDICATE, "predicate": {}}
        )
        signature = b64(key.sign(formats.envelope_bytes(formats.IN_TOTO, payload)))
        envelope = {"payload": b64(payload), "payloadType": formats.IN_TOTO, "signatures": [{"sig": signature}]}
        logged = {
            "envelopeHash": {"algorithm": "sha256", "value": sha256(canonical_json(envelope)).hex()},
            "payloadHash": {"algorithm": "sha256", "value": sha256(payload).hex()},
            "signatures": [{"signature": signature, "verifier": b64(certificate.public_bytes(PEM))}],
        }
        entry = self._log_entry({"apiVersion": "0.0.1", "kind": "dsse", "spec": logged}, issued + 1 + logged_after)
        material = {"certificate": {"rawBytes": b64(certificate.public_bytes(DER))}, "tlogEntries": [entry]}
        return {"mediaType": formats.BUNDLE, "verificationMaterial": material, "dsseEnvelope": envelope}

    def _certify(self, key, issuer, subject, issued):
        start = datetime.fromtimestamp(issued, UTC)
        name = x509.UniformResourceIdentifier(subject) if "://" in subject else x509.RFC822Name(subject)
        issuer_oid = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.8")
        builder = x509.CertificateBuilder(
            self._ca.subject, x509.Name([]), key.private.public_key(), 2, start, start + timedelta(minutes=10)
        )
        for extension, critical in (
            (_key_usage(may_issue=False), True),
            (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING]), False),
            (x509.SubjectAlternativeName([name]), True),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._ca.public_key()), False),
            (x509.UnrecognizedExtension(issuer_oid, bytes([12, len(issuer)]) + issuer.encode()), False),
        ):
            builder = builder.add_extension(extension, critical)
        # By RFC 6962, the log signs the certificate before the log's timestamp is embedded in it.
        draft = builder.sign(self._ca_key, hashes.SHA256()).tbs_certificate_bytes
        ca_id = sha256(self._ca.public_key().public_bytes(DER, SPKI))
        signed = self._ct_log.sign(
            struct.pack("!BBQH", 0, 0, issued * 1000, 1) + ca_id + len(draft).to_bytes(3) + draft + b"\0\0"
        )
        stamp = b"\0" + self._ct_log.id + struct.pack("!QHBBH", issued * 1000, 0, 4, 3, len(signed)) + signed
        stamps = struct.pack("!HH", len(stamp) + 2, len(stamp)) + stamp
        octets = (b"\x04" if len(stamps) < 128 else b"\x04\x81") + bytes([len(stamps)]) + stamps
        embedded = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.3.6.1.4.1.11129.2.4.2"), octets)
        return builder.add_extension(embedded, False).sign(self._ca_key, hashes.SHA256())

    def _log_entry(self, record, at):
        """Returns a transparency log entry that is the only leaf of a new Merkle tree."""
        body = canonical_json(record)
        root = b64(sha256(b"\0" + body))
        note = f"log.invalid - 1\n1\n{root}\n"
        checkpoint = f"{note}\n\N{EM DASH} log.invalid {b64(self._log.id[:4] + self._log.sign(note.encode()))}\n"
        promise = canonical_json({"body": b64(body), "integratedTime": at, "logID": self._log.id.hex(), "logIndex": 0})
        proof = {
            "logIndex": "0",
            "rootHash": root,
            "treeSize": "1",
            "hashes": [],
            "checkpoint": {"envelope": checkpoint},
        }
        return {
            "logIndex": "0",
            "logId": {"keyId": b64(self._log.id)},
            "kindVersion": {"kind": "dsse", "version": "0.0.1"},
            "integratedTime": str(at),
            "inclusionPromise": {"signedEntryTimestamp": b64(self._log.sign(promise))},
            "inclusionProof": proof,
            "canonicalizedBody": b64(body),
        }


async def attach(image, content, media_type=formats.BUNDLE, annotations=None):
    """Pushes `content` as a referrer of the image."""
    async with Registries() as registries:
        repository = registries.open(parse_reference(image))
        blobs = []
        for kind, document in (("application/vnd.oci.empty.v1+json", {}), (media_type, content)):
            blobs.append(Descriptor.of(kind, canonical_json(document)))
            await repository.put_blob(blobs[-1], canonical_json(document))
        manifest = Manifest(
            media_type=MANIFEST,
            artifact_type=media_type,
            config=blobs[0],
            layers=(blobs[1].model_copy(update={"annotations": annotations}),),
            subject=(await repository.manifest()).descriptor,
        )
        await repository.put_manifest(manifest.encode())
