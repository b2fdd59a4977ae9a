import pytest
from hypothesis import given
from hypothesis import strategies as st

from tkm.oci.errors import BadReference
from tkm.oci.reference import Reference, parse_reference

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("quay.io/acme/kernels:v1", Reference("quay.io", "acme/kernels", "v1")),
        ("\ufeff docker://Quay.IO/acme/kernels:v1\r\n", Reference("quay.io", "acme/kernels", "v1")),
        ("https://localhost:5000/kernels/", Reference("localhost:5000", "kernels")),
        (f"[::1]:5000/k:v1@{DIGEST}", Reference("[::1]:5000", "k", "v1", DIGEST)),
        ("kernels", Reference("docker.io", "library/kernels")),
        ("index.docker.io/acme/kernels", Reference("docker.io", "acme/kernels")),
        ("oci:my images/é:v2", Reference("", "my images/é", "v2")),
        (f"oci:/a:b/c@{DIGEST}", Reference("", "/a:b/c", None, DIGEST)),
    ],
)
def test_references_as_people_paste_them(text, reference):
    assert parse_reference(text) == reference


def test_a_digest_wins_over_a_tag():
    assert parse_reference(f"quay.io/a:v1@{DIGEST}").version == DIGEST


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("quay.io/Acme/k", "lower case"),
        ("quay.io/a@sha256:abc", "64 lower-case hex"),
        ("quay.io/a:", "a tag is"),
        ("quay.io:99999/a", "not a host"),
        ("./kernels", "write oci:./kernels"),
        ("", "REGISTRY/REPOSITORY:TAG"),
        ("quay.io/a/../b", "REGISTRY/REPOSITORY:TAG"),
        ("oci:", "needs a directory"),
    ],
)
def test_a_bad_reference_says_what_is_wrong(text, complaint):
    with pytest.raises(BadReference, match=complaint):
        parse_reference(text)


@given(st.lists(st.sampled_from([*"aZ0./:@-_ \n[]%?#", "docker://", "localhost", "quay.io/", DIGEST])).map("".join))
def test_what_parses_is_safe_in_a_url_and_parses_the_same_again(text):
    try:
        reference = parse_reference(text)
    except BadReference:
        return
    assert parse_reference(str(reference)) == reference
    assert not set(str(reference)) & set(" \n%?#")
    assert ".." not in reference.repository


def test_a_password_in_a_reference_is_not_repeated():
    with pytest.raises(BadReference, match=r"^a reference may not hold USER:PASSWORD@: [^@]*$"):
        parse_reference("https://bob:hunter2@example.com/kernels:v1")
