"""Opens a revision's repository, with the operator's copy of its pull secret or else the node's own credentials."""

from tkm._common.errors import TkmError
from tkm._hub_client import HUB_REPOSITORY, HubClient
from tkm.api.core import Secret
from tkm.api.delivery import Revision
from tkm.api.delivery import TritonKernelCacheDelivery as Delivery
from tkm.kube import Client, KubeError
from tkm.learned.registry import LearningRegistry
from tkm.oci.client import Registries
from tkm.oci.credentials import BadCredentials
from tkm.oci.reference import parse_reference
from tkm.oci.repository import Repository


class RegistryAccess:
    def __init__(
        self,
        client: Client,
        registries: Registries,
        hub: HubClient,
        learning: LearningRegistry | None,
    ) -> None:
        self._hub, self._learning = hub, learning
        self._client = client
        self._registries = registries

    async def open(self, delivery: Delivery, revision: Revision) -> Repository:
        """Reads the credential on every call, so that it is never stale and never stored on the node's disk."""
        if revision.repository == HUB_REPOSITORY:
            return await self._open_learned(delivery)
        reference = parse_reference(revision.repository).at(revision.digest)
        if (name := delivery.spec.pull_secrets.get(revision.repository)) is None:
            own = await self._registries.providers.credential_for(reference, namespace=delivery.spec.cache.namespace)
            return self._registries.open(reference, own)
        if (namespace := delivery.spec.pull_secrets_namespace) is None:
            raise BadCredentials("the operator has not said where the copy of the pull secret is: upgrade it")
        try:
            secret = await self._client.get(Secret, name, namespace=namespace)
        except KubeError as error:
            raise BadCredentials(f"cannot read the copy of the pull secret: {error}") from None
        return self._registries.open(reference, next(iter(secret.docker_config().credentials_for(reference)), None))

    async def _open_learned(self, delivery: Delivery) -> Repository:
        """The repository comes from the agent's own configuration, so the hub cannot direct a credential elsewhere."""
        if not (delivery.spec.learned and delivery.spec.learned.is_in_registry):
            return self._hub.repository(delivery, self._registries.limits)
        if self._learning is None:
            raise TkmError("the hub has learning.repository in its configuration and this agent has not: restart it")
        return await self._learning.open("latest")
