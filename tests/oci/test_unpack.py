import contextlib
import gzip
import io
import os
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tkm.oci.compression import zstd
from tkm.oci.errors import BadImage, LimitExceeded
from tkm.oci.limits import Limits
from tkm.oci.unpack import Unpacker


def entry(name, content=b"", **header):
    info = tarfile.TarInfo(name)
    for key, value in {"size": len(content), **header}.items():
        setattr(info, key, value)
    return info, content


def tar_of(*entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for info, content in entries:
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def unpack(destination, *layers, **limits):
    destination.mkdir(exist_ok=True)
    unpacker = Unpacker(destination, "tree", Limits(**limits), open_to_all=True)
    for layer in layers:
        unpacker.apply(io.BytesIO(layer))
    return {str(path.relative_to(destination)): path.read_bytes() for path in destination.rglob("*") if path.is_file()}


def in_pieces(compress):
    return lambda data: b"".join(compress(data[at : at + 700]) for at in range(0, len(data), 700))


@pytest.mark.parametrize(
    "codec", [bytes, gzip.compress, zstd.compress, in_pieces(gzip.compress), in_pieces(zstd.compress)]
)
def test_plain_gzip_and_zstd_in_one_frame_or_many(tmp_path, codec):
    content = os.urandom(5000)
    layer = tar_of(
        entry("./tree/a/b", content),
        entry("tree/twin", type=tarfile.LNKTYPE, linkname="tree/a/b"),
        entry("elsewhere/c", b"not ours"),
    )
    assert unpack(tmp_path, codec(layer)) == {"a/b": content, "twin": content}


def test_whiteouts_hide_only_lower_layers(tmp_path):
    lower = tar_of(
        *(entry(f"tree/{name}", b"old") for name in ("gone", "kept", "dir/x", "opaque/x", "opaque/sub/y", "was/dir"))
    )
    upper = tar_of(
        entry("tree/.wh.gone"),
        entry("tree/.wh.dir"),
        entry("tree/opaque/sub/new", b"new"),
        entry("tree/opaque/.wh..wh..opq"),
        entry("tree/own", b"new"),
        entry("tree/.wh.own"),
        entry("tree/was", b"new"),
    )
    assert unpack(tmp_path, lower, upper) == {"kept": b"old", "opaque/sub/new": b"new", "own": b"new", "was": b"new"}


def test_a_later_layer_does_not_write_through_a_hard_link(tmp_path):
    lower = tar_of(entry("tree/a", b"old"), entry("tree/b", type=tarfile.LNKTYPE, linkname="tree/a"))
    assert unpack(tmp_path, lower, tar_of(entry("tree/a", b"new"))) == {"a": b"new", "b": b"old"}


def test_no_owner_setuid_bit_or_attribute_is_kept(tmp_path):
    attributes = {"SCHILY.xattr.trusted.overlay.opaque": "y", "SCHILY.xattr.user.overlay.redirect": "/x"}
    unpack(tmp_path, tar_of(entry("tree/run", b"x", mode=0o6755, uid=7, pax_headers=attributes)))
    status = (tmp_path / "run").stat()
    assert (status.st_mode & 0o7777, status.st_uid) == (0o777, os.geteuid())
    assert not [name for name in os.listxattr(tmp_path / "run") if "overlay" in name]


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (entry("tree/../escaped"), "points out"),
        (entry("tree/link", type=tarfile.SYMTYPE, linkname=".."), "symbolic link"),
        (entry("tree/link", type=tarfile.LNKTYPE, linkname="/etc/hostname"), "not in its tree"),
        (entry("tree/device", type=tarfile.CHRTYPE), "not an ordinary file"),
        (entry("tree/pipe", type=tarfile.FIFOTYPE), "not an ordinary file"),
        (entry("tree/.wh."), "names nothing"),
        (entry("tree/" + "n" * 300), "too long"),
    ],
)
def test_what_no_cache_holds_is_refused(tmp_path, bad, complaint):
    with pytest.raises(BadImage, match=complaint):
        unpack(tmp_path / "tree", tar_of(bad))
    assert list(tmp_path.rglob("*")) == [tmp_path / "tree"]


@pytest.mark.parametrize(
    ("entries", "limits", "named"),
    [
        ([entry(f"tree/{number}") for number in range(20)], {"files": 10}, "files"),
        ([entry("tree/big", bytes(2000))], {"unpacked_bytes": 1000}, "unpackedBytes"),
        ([entry("outside", bytes(1 << 20))], {"unpacked_bytes": 1000, "files": 5}, "unpackedBytes"),
        (
            [entry("tree/a", bytes(600)), entry("tree/b", type=tarfile.LNKTYPE, linkname="tree/a")],
            {"unpacked_bytes": 1000},
            "unpackedBytes",
        ),
        ([entry("tree/" + "d/" * 70 + "f")], {}, "pathDepth"),
        ([entry("tree/a", pax_headers={"comment": "x" * (2 << 20)})], {}, "tar header"),
    ],
)
def test_each_limit_is_named(tmp_path, entries, limits, named):
    with pytest.raises(LimitExceeded, match=named):
        unpack(tmp_path, gzip.compress(tar_of(*entries)), **limits)


names = st.lists(st.sampled_from(["a", "b", "..", ".", "", ".wh.a", ".wh..wh..opq", "tree"]), max_size=4).map(
    lambda parts: "/".join(["tree", *parts])
)
kinds = st.sampled_from([tarfile.REGTYPE] * 3 + [tarfile.DIRTYPE, tarfile.LNKTYPE, tarfile.SYMTYPE])
layers = st.lists(
    st.builds(lambda name, kind, link: entry(name, type=kind, linkname=link), names, kinds, names), max_size=6
)


@given(st.lists(layers, max_size=3))
def test_no_layers_touch_anything_outside_the_destination(layers):
    with tempfile.TemporaryDirectory() as scratch:
        (neighbour := Path(scratch, "a")).write_text("untouched")
        with contextlib.suppress(BadImage):
            unpack(Path(scratch, "tree"), *(tar_of(*layer) for layer in layers))
        assert sorted(os.listdir(scratch)) == ["a", "tree"]
        assert (neighbour.read_text(), neighbour.stat().st_nlink) == ("untouched", 1)
        assert not any(path.is_symlink() for path in Path(scratch).rglob("*"))


@given(st.sampled_from([bytes, gzip.compress, zstd.compress]), st.integers(0, 3000), st.binary(min_size=1, max_size=8))
def test_damage_is_a_bad_image_or_harmless(codec, at, noise):
    files = {"long" * 40: b"x" * 600, "b": b"y"}
    layer = codec(tar_of(*(entry(f"tree/{name}", content) for name, content in files.items())))
    at %= len(layer)
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(BadImage):
        assert unpack(Path(scratch), layer[:at]).items() <= files.items()
    with tempfile.TemporaryDirectory() as scratch, contextlib.suppress(BadImage):
        assert len(unpack(Path(scratch), layer[:at] + noise + layer[at + len(noise) :])) <= 2
