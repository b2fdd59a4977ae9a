"""Holds the options that commands share: the output format, and how to reach a registry."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tkm._common.errors import TkmError
from tkm.caches.kinds import CacheTable
from tkm.cli import output
from tkm.images.describe import describe
from tkm.images.fetch import Fetcher
from tkm.images.model import Image
from tkm.images.native import is_learned
from tkm.oci.access import open_repository
from tkm.oci.client import Registries
from tkm.oci.limits import Limits
from tkm.oci.logins import local_login
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference
from tkm.oci.repository import Repository
from tkm.oci.signing.verify import Signer, verify


class BadUsage(TkmError):
    """The command's arguments are invalid, or conflict with each other."""


class Unhealthy(TkmError):
    """`tkm status --check` or `tkm doctor` found a problem."""


class Session:
    def __init__(
        self,
        stack: contextlib.AsyncExitStack,
        output_format: str,
        ca_file: Path | None,
        plain_http: bool,
        config: Path | None,
    ) -> None:
        self._config = config
        self.wants_json = output_format == "json"
        self.stack, self._ca_file, self._plain_http = stack, ca_file, plain_http

    def cache_table(self) -> CacheTable:
        if self._config is None:
            return CacheTable()
        from tkm._config import Config, cache_table  # Imported late, because it is slower than most commands.

        return cache_table(Config.load(self._config).caches)

    def limits(self) -> Limits:
        if self._config is None:
            return Limits()
        from tkm._config import Config, image_limits

        return image_limits(Config.load(self._config))

    async def open(self, ref: str, *, to_push: bool = False) -> Repository:
        reference = parse_reference(ref)
        options = NetworkOptions(
            ca_files=(self._ca_file,) if self._ca_file else (),
            plain_http=(reference.registry,) if self._plain_http else (),
        )
        registries = await self.stack.enter_async_context(Registries(options, self.limits()))
        login = await local_login(reference) if reference.registry else None
        return await open_repository(registries, reference, [login] if login else [], to_push=to_push)

    async def open_source(self, ref: str, **cluster: Any) -> Repository:
        """Opens an image, or what the cache tkc/NAME has learned."""
        if name := cache_named(ref):
            from tkm.cli.learned import open_learned  # Imported late, because it loads the Kubernetes client.

            return await open_learned(self, name, **cluster)
        if given := [f"--{flag}" for flag, value in cluster.items() if value]:
            raise BadUsage(f"{given[0]} is only for a cache in a cluster, which is written tkc/NAME")
        return await self.open(ref)

    async def describe(
        self, repository: Repository, signers: Sequence[Signer] = (), workload: str | None = None
    ) -> tuple[Fetcher, Image]:
        """Describes the image. If `signers` is not empty, one of them must have signed it."""
        fetcher, root = Fetcher(repository, self.stack), await repository.manifest()
        if signers and is_learned(root):
            raise BadUsage("what a cache has learned is not signed: name its learn.output instead")
        if signers:
            await verify(repository, root.digest, [signers])
        if is_learned(root):
            from tkm.cli.learned import image_of, records_in

            return fetcher, image_of(await records_in(repository, root), root.digest, workload, self.cache_table())
        if workload:
            raise BadUsage("--workload is only for what a cache has learned, which is written tkc/NAME")
        image = await describe(fetcher, root)
        output.warn(image.warnings)
        return fetcher, image


def cache_named(argument: str) -> str | None:
    found = re.fullmatch(r"(?i:tkc|tritonkernelcaches?(\.tkm\.io)?)/([^/:@]+)", argument.strip())
    return found[2] if found else None


def is_directory(argument: str) -> bool:
    """Treats an argument as a reference only if it has a host or a tag.

    Otherwise a mistyped directory would be looked up on Docker Hub.
    """
    looks_remote = re.search(r"[:@]|^([^/.]+\.[^/]+|localhost)/", argument) and not argument.startswith(("/", "."))
    return Path(argument).exists() or not (looks_remote or cache_named(argument))


def check_order(ref: str, directory: Path) -> None:
    if (ref.startswith(("/", ".")) or Path(ref).is_dir()) and not is_directory(str(directory)):
        raise BadUsage(f"the reference comes first, and then the directory: write {directory} {ref}")
