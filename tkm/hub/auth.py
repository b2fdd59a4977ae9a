"""Finds out from a request's token who sent it."""

import asyncio
import base64
import hashlib
import math
import time
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from aiohttp import web

from tkm._common.rates import TokenBucket
from tkm.api.hub import AUDIENCE, TOKEN_HEADER
from tkm.kube import Client, KubeError

_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_NODE_NAME = "authentication.kubernetes.io/node-name"
_MOST_FAILURES = 64
_REVIEW_SECONDS, _REMEMBERED_SECONDS = 10, 60


class Caller(NamedTuple):
    """Exactly one field is set."""

    node: str | None = None
    """The node of an agent."""
    namespace: str | None = None
    """The namespace of any other service account. It may read that namespace's caches, as its pods could."""
    is_operator: bool = False
    """The operator may read any cache, in order to push it to a registry."""


class Callers:
    def __init__(self, client: Client, username: str, operator: str) -> None:
        self._client, self._username, self._operator = client, username, operator
        self._known: dict[bytes, tuple[Caller, float]] = {}
        """For each token's hash, its caller and until when to believe that. The oldest comes first."""
        self._reviews = TokenBucket(per_second=100, burst=1000)
        self._failures_of = lru_cache(4096)(lambda _address: TokenBucket(per_second=1, burst=_MOST_FAILURES))
        self._requests = defaultdict[Caller, TokenBucket](lambda: TokenBucket(per_second=50, burst=500))

    async def of(self, request: web.Request) -> Caller:
        """The token is the password of Basic authentication, which is what every registry client can send."""
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        try:
            token = base64.b64decode(encoded).decode().partition(":")[2] if scheme.lower() == "basic" else ""
        except ValueError:
            token = ""
        if not (token := token or request.headers.get(TOKEN_HEADER, "")):
            raise _unauthorized("send an agent's token as the password")
        now = time.monotonic()
        while self._known and self._known[oldest := next(iter(self._known))][1] <= now:
            del self._known[oldest]
        if (known := self._known.get(digest := hashlib.sha256(token.encode()).digest())) is None:
            known = self._known[digest] = await self._review_for(request.remote or "", token), now + _REMEMBERED_SECONDS
        _limit(self._requests[known[0]], "a client may send at most 50 requests a second")
        return known[0]

    async def _review_for(self, address: str, token: str) -> Caller:
        """A client with bad tokens uses up only its own share of the reviews."""
        own = self._failures_of(address)
        _limit(own, "too many of this address's tokens were not valid")
        is_valid_or_unknown = True
        try:
            _limit(self._reviews, "the hub reviews at most 100 new tokens a second")
            return await self._review(token)
        except (web.HTTPUnauthorized, web.HTTPForbidden):
            is_valid_or_unknown = False
            raise
        finally:
            if is_valid_or_unknown:
                own.give_back()

    async def _review(self, token: str) -> Caller:
        try:
            async with asyncio.timeout(_REVIEW_SECONDS):
                answer = await self._client.request(
                    "POST", _REVIEWS, {"spec": {"token": token, "audiences": [AUDIENCE]}}
                )
        except (KubeError, TimeoutError):
            raise web.HTTPServiceUnavailable(text="the API server did not review the token") from None
        status = answer.get("status", {})
        if not status.get("authenticated") or AUDIENCE not in status.get("audiences", ()):
            raise _unauthorized(f"the token is not valid for the audience {AUDIENCE}")
        username, nodes = status["user"]["username"], status["user"].get("extra", {}).get(_NODE_NAME)
        if username == self._operator:
            return Caller(is_operator=True)
        if username == self._username and nodes:
            return Caller(node=nodes[0])
        if username == self._username or not username.startswith("system:serviceaccount:"):
            raise web.HTTPForbidden(
                text="the token must be a service account's, and an agent's must be bound to a node"
            )
        return Caller(namespace=username.split(":")[2])


def _limit(bucket: TokenBucket, limit: str) -> None:
    if wait := bucket.take():
        raise web.HTTPTooManyRequests(text=limit, headers={"Retry-After": str(math.ceil(wait))})


def _unauthorized(text: str) -> web.HTTPUnauthorized:
    return web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": 'Basic realm="tkm-hub"'})
