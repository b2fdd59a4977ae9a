"""Opens repositories over one pool of connections."""

from typing import Self

from tkm.oci.credentials import Credential
from tkm.oci.layout import Layout
from tkm.oci.limits import Limits
from tkm.oci.network import Network, NetworkOptions
from tkm.oci.reference import Reference
from tkm.oci.registry import RegistryRepository
from tkm.oci.repository import Repository


class Registries:
    def __init__(self, options: NetworkOptions | None = None, limits: Limits | None = None) -> None:
        self._network = Network(options or NetworkOptions())
        self.limits = limits or Limits()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._network.close()

    def open(self, reference: Reference, credential: Credential | None = None) -> Repository:
        if not reference.registry:
            return Layout(reference, self.limits)
        return RegistryRepository(reference, self.limits, self._network, credential)
