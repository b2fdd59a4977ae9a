"""Faults that give a real registry the behaviour of Quay, Harbor and Docker Hub, as their sources and docs describe it.

Each class is a fault for `FaultProxy.inject`, with `times=None`.
"""

import base64
import json
import re

from aiohttp import web

from harness.faults.proxy import reply
from tkm.oci.manifests import MANIFEST_TYPES, digest_of

_MANIFEST_PATH = re.compile(r"/v2/(.+)/manifests/([^/]+)")
_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}


def _manifest_named_by(exchange):
    """Returns the repository and the tag or digest, or a pair of Nones for any other request."""
    match = _MANIFEST_PATH.fullmatch(exchange.path)
    return match.groups() if match else (None, None)


def _refuse(exchange, status, code, message):
    return reply(status, json.dumps({"errors": [{"code": code, "message": message}]}))(exchange)


class Quay:
    """Serves a digest only while a tag names it or its index, or for an hour after it was pushed by digest.

    Like Quay 3.10, it rejects an index entry with no platform. If `pusher` is set, only that user may write.
    """

    def __init__(self, pusher=None):
        self._pusher = pusher
        self.tags, self._children, self._pushed_this_hour = {}, {}, set()

    def pass_an_hour(self):
        self._pushed_this_hour.clear()

    def _is_alive(self, digest):
        roots = {*self.tags.values(), *self._pushed_this_hour}
        return digest in roots or any(digest in self._children.get(root, ()) for root in roots)

    async def __call__(self, exchange):
        if self._pusher:
            if "Authorization" not in exchange.headers:
                return await reply(401, WWW_Authenticate='Basic realm="quay"')(exchange)
            user = base64.b64decode(exchange.headers["Authorization"].split()[1]).decode().partition(":")[0]
            if exchange.method not in ("GET", "HEAD") and user != self._pusher:
                return await _refuse(exchange, 401, "UNAUTHORIZED", "access is not authorized")
        _, version = _manifest_named_by(exchange)
        if version is None:
            return await exchange.forward()
        is_digest = version.startswith("sha256:")
        if exchange.method == "PUT":
            digest, entries = digest_of(exchange.body), json.loads(exchange.body).get("manifests", ())
            # Quay has the referrers API, so the index under a fallback tag is only for the registry behind it.
            if not version.startswith("sha256-") and not all("platform" in entry for entry in entries):
                return await _refuse(exchange, 400, "MANIFEST_INVALID", "'platform' is a required property")
            self._children[digest] = [entry["digest"] for entry in entries]
            if not is_digest:
                self.tags[version] = digest
            elif digest not in self.tags.values():
                self._pushed_this_hour.add(digest)
        elif exchange.method == "DELETE":
            self.tags = {tag: digest for tag, digest in self.tags.items() if version not in (tag, digest)}
        elif is_digest and not self._is_alive(version):
            return await _refuse(exchange, 404, "MANIFEST_UNKNOWN", "manifest unknown")
        return await exchange.forward()


class Harbor:
    """A project that requires cosign: it serves only signatures, and manifests that have a signature of their own.

    cosign itself may read any manifest, because it must do so to sign it.
    """

    def __init__(self):
        self._signatures, self._signed = set(), set()

    async def __call__(self, exchange):
        _, version = _manifest_named_by(exchange)
        if version and exchange.method == "PUT":
            manifest = json.loads(exchange.body)
            if version.endswith(".sig"):
                self._signed.add(version.removesuffix(".sig").replace("-", ":"))
            elif "subject" in manifest:
                self._signed.add(manifest["subject"]["digest"])
            if version.startswith("sha256-") or "subject" in manifest:
                self._signatures.add(digest_of(exchange.body))
        elif version and exchange.method == "DELETE" and not version.startswith("sha256:"):
            return await _refuse(exchange, 400, "UNSUPPORTED", f"unsupported digest {version}")
        elif version and exchange.method in ("GET", "HEAD") and "cosign" not in exchange.headers["User-Agent"]:
            status, headers, _ = await exchange.send("HEAD", exchange.path, _ACCEPT)
            if status == 200 and headers["Docker-Content-Digest"] not in self._signed | self._signatures:
                return await _refuse(exchange, 412, "PROJECTPOLICYVIOLATION", "The image is not signed by cosign.")
        return await exchange.forward()


class DockerHub:
    """Counts each GET of a manifest as a pull, and no HEAD."""

    def __init__(self):
        self.pulls = 0

    async def __call__(self, exchange):
        self.pulls += exchange.method == "GET" and _manifest_named_by(exchange)[0] is not None
        return await exchange.forward()


class InterruptedUploads:
    """Breaks each PUT of a blob after `count` bytes, which the registry keeps in the upload's session.

    With `reports_offset`, a GET of the session tells the offset as the distribution specification says. Otherwise the
    GET goes to the real registry, and distribution 2 then cancels the session.
    """

    def __init__(self, count, reports_offset, times):
        self._count, self._reports_offset, self._times = count, reports_offset, times
        self._progress = {}
        self.received = 0

    async def __call__(self, exchange):
        if exchange.method == "GET" and self._reports_offset and exchange.path in self._progress:
            return web.Response(status=204, headers=self._progress[exchange.path])
        if exchange.method != "PUT":
            return await exchange.forward()
        if len(exchange.body) <= self._count or not self._times:
            self.received += len(exchange.body)
            return await exchange.forward()
        self._times -= 1
        self.received += self._count
        path = exchange.raw_path.rpartition("digest=")[0][:-1]
        _, headers, _ = await exchange.send("PATCH", path, {"Host": exchange.host}, exchange.body[: self._count])
        self._progress[exchange.path] = {name: headers[name] for name in ("Location", "Range")}
        exchange.abort()
        return web.Response()
