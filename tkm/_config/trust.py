"""The cluster's trust policy: which registries are allowed, and who must sign their images."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from tkm._common.errors import TkmError
from tkm._config.section import Section
from tkm.api.signer import SIGNER_SHAPE, Signer
from tkm.oci.reference import Reference, parse_reference


def _pattern(text: str) -> str:
    """Normalizes a pattern like a parsed reference. A pattern that never matched would silently disable its rule."""
    host, _, path = text.strip().rpartition("://")[2].rstrip("/").partition("/")
    if not ({".", ":", "*"} & set(host) or host == "localhost"):
        raise ValueError("must start with a registry's host, as in docker.io/acme/*")
    try:
        probe = parse_reference(f"{'example.com' if '*' in host else host}/{path.replace('*', 'x') or 'x'}")
    except TkmError:
        probe = None
    if probe is None or probe.tag or probe.digest:
        raise ValueError("must be a registry or a repository in lower case with no tag, as in quay.io/acme/*")
    return (
        f"{host.lower() if '*' in host else probe.registry}/{path}".rstrip("/")
        .replace(":443/", "/")
        .removesuffix(":443")
    )


Patterns = tuple[Annotated[str, AfterValidator(_pattern)], ...]


def covers(patterns: Sequence[str], reference: Reference) -> bool:
    """True if a pattern matches the repository or one of its parents. A * in the host never matches into the path."""
    registry = reference.registry.removesuffix(":443")
    for host, _, path in (pattern.partition("/") for pattern in patterns):
        if (host == registry or fnmatchcase(registry, host)) and any(
            fnmatchcase(reference.repository, each) for each in (path or "*", f"{path}/*")
        ):
            return True
    return False


class SignerSettings(Section, Signer):
    @model_validator(mode="after")
    def _check(self) -> Self:
        from tkm.oci.signing.keys import BadKey, parse_public_key

        if bool(self.public_key) == bool(self.issuer) or bool(self.issuer) != bool(self.subject):
            raise ValueError(SIGNER_SHAPE)
        try:
            if self.public_key:
                parse_public_key(self.public_key)
        except BadKey as error:
            raise ValueError(f"publicKey: {error}") from None
        return self


class TrustRule(Section):
    repositories: Annotated[Patterns, Field(min_length=1)]
    """The repositories that the rule covers, in which * matches any text."""
    signers: Annotated[tuple[SignerSettings, ...], Field(min_length=1)]
    """One of these must have signed the image."""


class TrustSettings(Section):
    allowed_registries: Patterns = ()
    """The registries or repositories that caches may name. An empty list allows all."""
    rules: tuple[TrustRule, ...] = ()
    """The signers that each repository requires."""
    trusted_root: Path | None = None
    """The trusted root file for keyless signatures. By default, Sigstore's public root."""
