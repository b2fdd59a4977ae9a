"""The tar reader and writer against Python's tarfile, and layers of changes against the trees that they stand for."""

import contextlib
import io
import os
import tarfile
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.damage import damaged_bytes
from tkm._common.files import walk_files
from tkm.images.delta import changes_since, members_in
from tkm.oci import tar
from tkm.oci.errors import BadImage
from tkm.oci.limits import Limits
from tkm.oci.pack import Member
from tkm.oci.unpack import Unpacker

NAMES = st.lists(st.text("abé日 ", min_size=1, max_size=70), min_size=1, max_size=3).map("/".join)
SIZES = st.sampled_from([0, 1, 511, 512, 513, 2000])
FILES = st.tuples(NAMES, st.just(tar.FILE), SIZES, st.booleans(), st.integers(0, 2**32).map(lambda each: each * 10**9))
LINKS = st.builds(lambda name, original: tar.Header(name, tar.HARD_LINK, link=original), NAMES, NAMES)
HEADERS = FILES.map(lambda fields: tar.Header(*fields)) | LINKS
FORMATS = st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])


def content_of(header):
    return (header.name.encode() * header.size)[: header.size]


def written_by_tarfile(headers, format):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=format) as archive:
        for header in headers:
            info = tarfile.TarInfo(header.name)
            info.type, info.size, info.linkname = header.type, header.size, header.link
            info.mode, info.mtime = 0o755 if header.executable else 0o644, header.mtime_ns // 10**9
            archive.addfile(info, io.BytesIO(content_of(header)))
    return buffer.getvalue()


def written_by_tkm(entries):
    body = b"".join(tar.encode(header) + content + tar.padding_after(header.size) for header, content in entries)
    return body + tar.ending_after(len(body))


@given(st.lists(HEADERS, max_size=5), FORMATS, st.integers(1, 3000))
def test_the_reader_reads_what_tarfile_wrote_in_chunks_of_any_size(headers, format, size):
    data = written_by_tarfile(headers, format)
    reader = tar.TarReader(data[at : at + size] for at in range(0, len(data), size))
    read = [(header, b"".join(reader.content())) for header in reader.headers()]
    assert read == [(header, content_of(header)) for header in headers]


@given(st.lists(HEADERS.map(lambda header: header._replace(mtime_ns=0)), max_size=5))
def test_the_writer_writes_the_same_bytes_as_tarfile(headers):
    written = written_by_tkm((header, content_of(header)) for header in headers)
    assert written == written_by_tarfile(headers, tarfile.PAX_FORMAT)


def with_right_checksums(data):
    """Without this, nearly all damage would end at the first check."""
    blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
    return b"".join(
        block[:148] + b"%06o\0 " % (sum(block[:148] + block[156:]) + 256) + block[156:] if b"ustar" in block else block
        for block in blocks
    )


@given(st.lists(HEADERS, min_size=1, max_size=3), FORMATS, st.data())
def test_damaged_headers_are_refused_or_unpack_within_the_destination_and_the_limits(headers, format, data):
    intact = written_by_tarfile(headers, format)
    layer = with_right_checksums(data.draw(damaged_bytes(intact, data.draw(st.sampled_from([160, 700, 2048])))))
    with tempfile.TemporaryDirectory() as scratch:
        (root := Path(scratch, "tree")).mkdir()
        unpacker = Unpacker(root, "", Limits(unpacked_bytes=5000), keep_mtimes=True)
        with contextlib.suppress(BadImage):
            unpacker.apply(io.BytesIO(layer))
            assert unpacker.sizes() == {path: entry.stat().st_size for path, entry in walk_files(root)}
        assert os.listdir(scratch) == ["tree"]
        assert sum(entry.stat().st_size for _, entry in walk_files(root)) <= 5000


def without_clashes(files):
    return {path: data for path, data in files.items() if not any(other.startswith(f"{path}/") for other in files)}


PATHS = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)
TREES = st.dictionaries(PATHS, st.sampled_from([b"", b"x", b"y", b"long"]), max_size=6).map(without_clashes)


@given(st.lists(TREES, min_size=2, max_size=4))
def test_each_layer_of_changes_turns_one_tree_into_the_next(trees):
    with tempfile.TemporaryDirectory() as scratch:
        unpacker = Unpacker(root := Path(scratch), "tree", Limits())
        for files in trees:
            members = [Member(f"tree/{path}", data, len(data)) for path, data in sorted(files.items())]
            before = {each.name: each.fingerprint() for each in members_in(root, "tree", unpacker.sizes(), False)}
            changes = changes_since(before, members, {each.name: each.fingerprint() for each in members})
            layer = written_by_tkm((tar.Header(each.name, size=each.size), each.source) for each in changes)
            unpacker.apply(io.BytesIO(layer))
            assert {path: (root / path).read_bytes() for path, _ in walk_files(root)} == files
