"""Finds out from a request's token which node's agent sent it."""

import asyncio
import base64
import hashlib
import math
import time
from collections import defaultdict
from functools import lru_cache

from aiohttp import web

from tkm._common.rates import TokenBucket
from tkm.api.hub import AUDIENCE
from tkm.kube import Client, KubeError

OPERATOR = "the operator"
"""Stands in for a node's name. The operator may read any cache, in order to push it to a registry."""

_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_NODE_NAME = "authentication.kubernetes.io/node-name"
_MOST_FAILURES = 64
_REVIEW_SECONDS, _REMEMBERED_SECONDS = 10, 60


class Agents:
    def __init__(self, client: Client, username: str, operator: str) -> None:
        self._client, self._username, self._operator = client, username, operator
        self._nodes: dict[bytes, tuple[str, float]] = {}
        """For each token's hash, its node and until when to believe that. The oldest comes first."""
        self._reviews = TokenBucket(per_second=100, burst=1000)
        self._failures_of = lru_cache(4096)(lambda _address: TokenBucket(per_second=1, burst=_MOST_FAILURES))
        self._requests = defaultdict[str, TokenBucket](lambda: TokenBucket(per_second=50, burst=500))

    async def node_of(self, request: web.Request) -> str:
        """The token is the password of Basic authentication, which is what every registry client can send."""
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        try:
            token = base64.b64decode(encoded).decode().partition(":")[2] if scheme.lower() == "basic" else ""
        except ValueError:
            token = ""
        if not token:
            raise _unauthorized("send an agent's token as the password")
        now = time.monotonic()
        while self._nodes and self._nodes[oldest := next(iter(self._nodes))][1] <= now:
            del self._nodes[oldest]
        if (known := self._nodes.get(digest := hashlib.sha256(token.encode()).digest())) is None:
            known = self._nodes[digest] = await self._review_for(request.remote or "", token), now + _REMEMBERED_SECONDS
        _limit(self._requests[known[0]], "a node may send at most 50 requests a second")
        return known[0]

    async def _review_for(self, address: str, token: str) -> str:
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

    async def _review(self, token: str) -> str:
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
        if status["user"]["username"] == self._operator:
            return OPERATOR
        nodes = status["user"].get("extra", {}).get(_NODE_NAME)
        if status["user"]["username"] != self._username or not nodes:
            raise web.HTTPForbidden(text=f"only {self._username} may use the hub, with a token that is bound to a node")
        return str(nodes[0])


def _limit(bucket: TokenBucket, limit: str) -> None:
    if wait := bucket.take():
        raise web.HTTPTooManyRequests(text=limit, headers={"Retry-After": str(math.ceil(wait))})


def _unauthorized(text: str) -> web.HTTPUnauthorized:
    return web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": 'Basic realm="tkm-hub"'})
