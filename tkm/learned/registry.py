"""Opens the repository that the configuration's `learning.repository` names."""

from dataclasses import replace
from pathlib import Path

from tkm._common.text import read_text
from tkm._common.threads import in_thread
from tkm.oci.client import Registries
from tkm.oci.credentials import BadCredentials, Credential, DockerConfig
from tkm.oci.reference import Reference, parse_reference
from tkm.oci.registry import RegistryRepository

USUAL_LOGIN_FILE = Path("/etc/tkm/learning/.dockerconfigjson")


class LearningRegistry:
    def __init__(self, registries: Registries, repository: str, login_file: Path) -> None:
        self._registries, self._reference, self._login_file = registries, parse_reference(repository), login_file
        self.name = self._reference.name

    async def open(self, tag: str) -> RegistryRepository:
        """Reads the credential on every call, because the kubelet replaces the file when its Secret changes."""
        reference = replace(self._reference, tag=tag)
        login = await in_thread(self._login_for, reference)
        own = login or await self._registries.providers.credential_for(reference, namespace=None)
        return self._registries.open_remote(reference, own)

    def _login_for(self, reference: Reference) -> Credential | None:
        if not self._login_file.exists():
            return None
        try:
            config = DockerConfig.parse(read_text(self._login_file, "the credentials for learning.repository"))
            return next(iter(config.credentials_for(reference)), None)
        except BadCredentials as error:
            raise BadCredentials(f"cannot use {self._login_file}: {error}") from None
