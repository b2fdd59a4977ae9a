"""A credential for a registry."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Credential:
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)
    """Exchanged for an access token."""
    registry_token: str = field(default="", repr=False)
    """Sent as it is."""
