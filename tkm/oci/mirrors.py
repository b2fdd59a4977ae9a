"""Pulls layers through mirrors. Layers are requested and verified by digest, so a mirror need not be trusted."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import BinaryIO

from tkm._common.errors import TkmError
from tkm.oci.credentials import Credential
from tkm.oci.limits import Limits
from tkm.oci.manifest_cache import ManifestCache
from tkm.oci.manifests import Descriptor
from tkm.oci.network import Network
from tkm.oci.reference import Reference
from tkm.oci.registry import RegistryRepository
from tkm.oci.repository import OnBytes, Repository

_log = logging.getLogger("tkm.oci")


class MirroredRepository(RegistryRepository):
    """Tries each mirror for a layer, and then the registry. Tags and signatures always come from the registry."""

    def __init__(
        self,
        reference: Reference,
        limits: Limits,
        network: Network,
        credential: Credential | None,
        mirrors: Sequence[Callable[[], Awaitable[Repository]]],
        manifests: ManifestCache | None = None,
    ) -> None:
        super().__init__(reference, limits, network, credential, manifests=manifests)
        self._mirrors = mirrors

    async def download(self, blob: Descriptor, file: BinaryIO, progress: OnBytes | None = None) -> None:
        for open_mirror in self._mirrors:
            try:
                return await (await open_mirror()).download(blob, file, progress)
            except TkmError as error:
                _log.warning("skipped a mirror of %s: %s", self.reference.registry, error)
            file.seek(0)
            file.truncate()
        return await super().download(blob, file, progress)

    async def check_access(self, blob: Descriptor) -> None:
        """Asks the registry itself for the blob.

        A mirror may serve any digest under any repository name, so a manifest could otherwise be used to read a layer
        of someone else's private repository.
        """
        await self.require_blob(blob)
