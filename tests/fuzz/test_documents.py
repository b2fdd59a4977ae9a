"""The readers of an image's index and manifests, and of what agents send to the hub."""

import asyncio
import contextlib
import json
import shutil
import tempfile
from pathlib import Path

from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.damage import damaged_bytes, damaged_json
from tkm._common.errors import TkmError
from tkm.api.hub import MAX_KEYS, Offer
from tkm.hub.places import InDirectory
from tkm.hub.server import _parsed
from tkm.hub.store import CacheStore
from tkm.images.describe import describe
from tkm.images.fetch import Fetcher
from tkm.images.model import to_json
from tkm.oci.layout import Layout
from tkm.oci.limits import Limits
from tkm.oci.manifests import digest_of
from tkm.oci.reference import Reference

IMAGE = Path(__file__).parents[1] / "promises/v2/image"
DOCUMENTS = [
    json.loads(content)
    for blob in sorted(IMAGE.glob("blobs/*/*"))
    if b"io.tkm.format" in (content := blob.read_bytes())
]


@st.composite
def damaged_annotations(draw, document):
    """Annotations hold JSON as text, which `damaged_json` would only replace whole."""
    document = json.loads(json.dumps(document))
    holders = [document, *document.get("layers", ()), *document.get("manifests", ())]
    found = [(each["annotations"], key) for each in holders for key in each["annotations"]]
    annotations, key = draw(st.sampled_from([(each, key) for each, key in found if each[key].startswith("{")]))
    annotations[key] = json.dumps(draw(damaged_json(json.loads(annotations[key]))))
    return document


def spoiled(documents):
    encoded = documents.map(lambda each: json.dumps(each).encode())
    return encoded.flatmap(damaged_bytes) | documents.flatmap(damaged_json).map(lambda each: json.dumps(each).encode())


@given(
    spoiled(st.sampled_from(DOCUMENTS))
    | st.sampled_from(DOCUMENTS).flatmap(damaged_annotations).map(lambda each: json.dumps(each).encode())
)
def test_a_damaged_index_or_manifest_is_refused_or_gives_trees_that_can_be_stored(content):
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(TkmError):
        root = shutil.copytree(IMAGE, Path(scratch, "image"))
        (root / "blobs" / digest_of(content).replace(":", "/")).write_bytes(content)
        layout = Layout(Reference("", str(root), digest=digest_of(content)), Limits())

        for variant in asyncio.run(describe(Fetcher(layout))).variants:
            assert variant.layers
            assert "/" not in variant.prefix
            assert str(variant.target).encode()
            assert json.dumps(to_json(variant), ensure_ascii=False, allow_nan=False).encode()


OFFER = {
    "epoch": 0,
    "partition": {
        "tree": "triton",
        "target": {"backend": "cuda", "arch": "90", "warpSize": 32},
        "environment": "0" * 16,
    },
    "entries": {"A": {"seconds": 1.5}, "B": {"version": "1"}, "DENIED": {"seconds": 2}},
}


@given(spoiled(st.just(OFFER)) | st.just(json.dumps(OFFER).encode()))
def test_a_damaged_offer_is_a_bad_request_or_is_granted_to_one_node(tmp_path, body):
    with contextlib.suppress(web.HTTPBadRequest):
        offer, store = _parsed(Offer, body), CacheStore(InDirectory(tmp_path), tmp_path)

        first, second = (store.grant(offer, node, ["denied"]) for node in ("one", "two"))

        assert {key for key in offer.entries if "denied" not in key.casefold()} <= set(first.wanted)
        assert ("DENIED" in first.wanted, second.wanted, second.elsewhere) == (False, (), len(first.wanted))
        assert 0 <= sum(each.seconds for each in offer.entries.values()) <= 86400 * MAX_KEYS
        assert Offer.model_validate_json(json.dumps(offer.to_json(), allow_nan=False)) == offer
