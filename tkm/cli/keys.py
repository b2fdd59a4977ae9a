"""The keys and identities that a command line names."""

import getpass
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tkm._text import read_text
from tkm.cli.session import BadUsage
from tkm.oci.signing.keyless import Identity, TrustedRoot
from tkm.oci.signing.keys import BadKey, PrivateKey, WrongPassword, parse_private_key, parse_public_key
from tkm.oci.signing.verify import Signer


def private_key(path: Path) -> PrivateKey:
    text, password = read_text(path, "the key"), os.environ.get("COSIGN_PASSWORD")
    try:
        try:
            return parse_private_key(text, password or "")
        except WrongPassword:
            if password is not None or not sys.stdin.isatty():
                raise
        return parse_private_key(text, getpass.getpass(f"Password for {path}: "))
    except (BadKey, EOFError) as error:
        raise BadKey(f"cannot sign with {path}: {str(error) or 'no password was given'}") from None


def signers(keys: Sequence[Path], issuer: str | None, subject: str | None, trusted_root: Path | None) -> list[Signer]:
    named: list[Signer] = []
    for path in keys:
        try:
            named.append(parse_public_key(read_text(path, "the key")))
        except BadKey as error:
            raise BadKey(f"cannot verify with {path}: {error}") from None
    if issuer and subject:
        named.append(Identity(issuer, subject, TrustedRoot(trusted_root)))
    elif (issuer, subject, trusted_root) != (None, None, None):
        raise BadUsage("a keyless signer needs both --issuer and --subject")
    return named
