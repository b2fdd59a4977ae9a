"""Settings for connecting to registries: TLS, mirrors, credential providers and cloud identity."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from tkm._common.errors import TkmError
from tkm._config.section import Section
from tkm._config.trust import Patterns, covers
from tkm.oci.clouds import cloud_registry
from tkm.oci.logins import Provider, Providers
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import Reference, parse_reference


def _location(text: str) -> str:
    host, _, prefix = text.strip().rpartition("://")[2].rstrip("/").partition("/")
    try:
        if (parsed := parse_reference(f"{host}/x")).repository in ("x", "library/x"):
            parse_reference(f"{host}/{prefix or 'x'}/x")
            return f"{parsed.registry}/{prefix}".rstrip("/")
    except TkmError:
        pass
    raise ValueError("must be a registry's host, as in registry.example.com:5000")


def _host(text: str) -> str:
    if "/" in (host := _location(text)):
        raise ValueError("must be a registry's host, as in registry.example.com:5000, with no path")
    return host


RegistryHost = Annotated[str, AfterValidator(_host)]


class Variable(Section):
    name: str
    """The variable's name."""
    value: str
    """The variable's value."""


class ProviderSettings(Section):
    path: Path
    """The program, which must be mounted into the operator and the agents."""
    match_images: Annotated[tuple[str, ...], Field(min_length=1)]
    """The images that it is asked about, written as for the kubelet."""
    args: tuple[str, ...] = ()
    """Its arguments."""
    env: tuple[Variable, ...] = ()
    """Its environment variables."""


def _in_cloud_registries(patterns: Patterns) -> Patterns:
    for host in (pattern.partition("/")[0] for pattern in patterns):
        if "*" not in host and cloud_registry(host) is None:
            raise ValueError(f"{host} is not a host of ECR, Artifact Registry or ACR, so use a pull secret for it")
    return patterns


def _namespace_pattern(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9*-]{1,63}", text):
        raise ValueError("must be one namespace's name, in which * matches any text")
    return text


NamespacePatterns = tuple[Annotated[str, AfterValidator(_namespace_pattern)], ...]


class CloudIdentityRule(Section):
    """Lets cluster caches, and the caches in `namespaces`, pull from `repositories` with TKM's own cloud identity."""

    repositories: Annotated[Patterns, Field(min_length=1), AfterValidator(_in_cloud_registries)]
    """Repositories in ECR, Artifact Registry or ACR, in which * matches any text."""
    namespaces: NamespacePatterns = ()
    """The namespaces whose caches may pull them. Cluster caches always may."""

    def allows(self, reference: Reference, namespace: str | None) -> bool:
        is_listed = namespace is None or any(fnmatchcase(namespace, pattern) for pattern in self.namespaces)
        return is_listed and covers(self.repositories, reference)


class RegistrySettings(Section):
    plain_http: tuple[RegistryHost, ...] = ()
    """The hosts that may use plain HTTP. Loopback hosts always may."""
    ca_files: tuple[Path, ...] = ()
    """Certificate authorities to trust in addition to the system's."""
    mirrors: Mapping[RegistryHost, tuple[Annotated[str, AfterValidator(_location)], ...]] = {}
    """For each registry, the mirrors that nodes try first for layers."""
    credential_providers: tuple[ProviderSettings, ...] = ()
    """Kubelet credential provider plugins. Every tenant can pull what they can."""
    tag_revisions_in: tuple[RegistryHost, ...] = ("quay.io",)
    """The hosts in which the operator tags revisions, because they drop a digest that no tag names."""
    cloud_identity: tuple[CloudIdentityRule, ...] = ()
    """Who may pull what with TKM's own cloud identity."""
    credentials_namespace: Annotated[str, Field(pattern=r"^[a-z0-9-]{1,63}$")] = "tkm-credentials"
    """Where the copies of pull secrets are kept. With this default, the shipped manifests use TKM's own namespace."""

    def network(self) -> NetworkOptions:
        options = NetworkOptions(self.ca_files, self.plain_http, self.mirrors)
        _ = options.tls  # Load the CA files now, so that a bad one fails at startup and not at the first pull.
        return options

    def providers(self) -> Providers:
        plugins = [
            Provider([str(each.path), *each.args], each.match_images, {pair.name: pair.value for pair in each.env})
            for each in self.credential_providers
        ]
        return Providers(plugins, self._may_use_cloud_identity)

    def _may_use_cloud_identity(self, reference: Reference, namespace: str | None) -> bool:
        return any(rule.allows(reference, namespace) for rule in self.cloud_identity)
