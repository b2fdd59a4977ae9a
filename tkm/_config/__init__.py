"""The one configuration file that the operator and the agents share."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, ValidationError

from tkm._common.durations import seconds
from tkm._common.errors import TkmError
from tkm._common.text import decode, read_bytes
from tkm._common.yamls import check_depth
from tkm._config.builds import Accelerator, PlatformSettings
from tkm._config.caches import CacheRows, cache_table
from tkm._config.registries import NamespacePatterns, RegistrySettings
from tkm._config.section import Section
from tkm._config.trust import TrustSettings
from tkm.kube import parse_quantity
from tkm.oci.client import Registries
from tkm.oci.limits import Limits
from tkm.oci.manifest_cache import ManifestCache
from tkm.oci.reference import parse_reference

__all__ = ["BadConfig", "Config", "Logging", "cache_table", "image_limits", "registry_clients"]

_LARGEST_BYTES = 1 << 20
"""A ConfigMap holds no more."""


class BadConfig(TkmError):
    reason = "InvalidConfiguration"


def _own_taint(key: str) -> str:
    if "tkm" not in key:
        raise ValueError("must contain tkm, since the agents' admission policy lets them remove no other taint")
    return key


def _repository(text: str) -> str:
    try:
        reference = parse_reference(text)
    except TkmError as error:
        raise ValueError(str(error)) from None
    if not reference.registry or reference.tag or reference.digest:
        raise ValueError("must be a repository in a registry with no tag, as in registry.example.com/tkm/learned")
    return reference.name


def _duration(text: str) -> str:
    seconds(text)
    return text


def _bytes(given: object) -> object:
    if not isinstance(given, str):
        return given
    if (text := given.strip()).endswith(("m", "u", "n")):
        raise ValueError(f"{text} counts fractions of a byte: write {text[:-1]}Mi or {text[:-1]}M for megabytes")
    return int(parse_quantity(text))


_Quantity = Annotated[str, Field(pattern=r"^\s*[0-9.]+([KMGTPE]i|[kMGTPE]|e[0-9]+)?\s*$")]
Bytes = Annotated[PositiveInt, BeforeValidator(_bytes, json_schema_input_type=PositiveInt | _Quantity)]


class Logging(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest level that is logged."""
    format: Literal["text", "json"] = "text"
    """The format of the logs. The shipped manifests set json."""


class LimitSettings(Section):
    manifest_bytes: Bytes = Limits.manifest_bytes
    """The size of one manifest, image configuration or signature."""
    manifests: PositiveInt = Limits.manifests
    """The number of manifests in one image."""
    nesting: PositiveInt = Limits.nesting
    """The depth of indexes within indexes."""
    layers: PositiveInt = Limits.layers
    """The number of layers in one manifest."""
    files: PositiveInt = Limits.files
    """The number of files and directories in one tree."""
    path_depth: Annotated[int, Field(ge=1, le=256)] = Limits.path_depth
    """The depth of directories within a tree."""
    unpacked_bytes: Bytes = Limits.unpacked_bytes
    """The unpacked size of one tree."""
    mcv_bytes: Bytes = Limits.mcv_bytes
    """The unpacked size of an image in mcv's format, which the operator has to unpack once."""


class AgentSettings(Section):
    volume_mode: Literal["auto", "copy"] = "auto"
    """With auto, a CSI volume is an overlay if the node can mount one, and otherwise a copy."""
    parallel_pulls: Annotated[int, Field(ge=1, le=16)] = 2
    """The number of concurrent pulls from each registry."""
    store_size: Bytes = 50 << 30
    """Above this size, a node evicts the trees that were used least recently."""
    volume_size: Bytes = 10 << 30
    """The most that one pod can write to all of its CSI volumes."""
    enforce_volume_size: bool = True
    """With false, a volume that grows past volumeSize is only reported."""
    driver_roots: tuple[Annotated[str, Field(pattern="^/")], ...] = ()
    """More directories of the node under which NVIDIA's driver may be installed."""
    startup_taint: Annotated[str, AfterValidator(_own_taint)] = "tkm.io/agent-not-ready"
    """The key of the taint that the agent removes from a new node. It must contain tkm."""


class LearningSettings(Section):
    namespaces: NamespacePatterns | None = None
    """The namespaces that may learn, in which * matches any text. An empty list turns learning off. By default all may,
    unless trust.rules or trust.allowedRegistries is set, because learned entries are not signed."""
    max_size: Bytes = 20 << 30
    """The highest learn.maxSize of a cache that takes effect."""
    namespace_size: Bytes = 50 << 30
    """The most that one namespace's caches may hold together."""
    repository: Annotated[str, AfterValidator(_repository)] | None = None
    """A private repository that keeps what is learned, in place of the hub's disk."""
    create_claim: bool = True
    """Whether the operator gives the hub a volume of the default storage class."""
    claim_size: Bytes = 50 << 30
    """The size of that volume."""
    remove_unused_after: Annotated[str, AfterValidator(_duration)] = "1h"
    """How long a cache that the operator created for a label may stay empty and without pods."""


class Config(Section):
    """TKM's settings, which docs/reference.md lists."""

    logging: Logging = Logging()
    """What the operator, the hub and the agents log."""
    delivery: Literal["csi", "fill", "init"] = "csi"
    """How labelled pods get their cache, unless they have the annotation tkm.io/delivery."""
    registries: RegistrySettings = RegistrySettings()
    """How TKM reaches registries."""
    trust: TrustSettings = TrustSettings()
    """The cluster's policy on cache images."""
    limits: LimitSettings = LimitSettings()
    """An image that exceeds any of these is rejected."""
    agent: AgentSettings = AgentSettings()
    """The agent on each node."""
    learning: LearningSettings = LearningSettings()
    """The cluster's settings for caches that learn."""
    platform: PlatformSettings = PlatformSettings()
    """The platform that the pods of Builds are made for."""
    accelerators: Mapping[str, Accelerator] = {}
    """For a resource such as nvidia.com/gpu, what a Build adds to each container that requests it."""
    caches: CacheRows = {}
    """Rows that are added to the table of known caches, or that change its built-in rows, by the tree's name."""

    @classmethod
    def load(cls, path: Path) -> Self:
        """Reads a YAML file. If a setting is invalid, the error names its key."""
        try:
            check_depth(content := read_bytes(path, "the configuration", _LARGEST_BYTES))
            config = cls.model_validate(yaml.load(content, _NoRepeatedKeys) or {})
        except TkmError as error:
            raise BadConfig(str(error)) from None
        except yaml.reader.ReaderError:
            raise BadConfig(f"{path} is not text: save it as UTF-8") from None
        except yaml.YAMLError as error:
            raise BadConfig(f"{path} is not valid YAML: {' '.join(str(error).split())}{_odd_space(content)}") from None
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, each['loc'])) or 'top level'}: {each['msg'].removeprefix('Value error, ')}"
                for each in error.errors()
            )
            raise BadConfig(f"{path}: {'; '.join(problems)}{_odd_space(content)}") from None
        except ValueError as error:  # YAML reads text such as 2026-13-01 as a date.
            raise BadConfig(f"{path} has a value that YAML cannot read ({error}): put it in quotes") from None
        return config


def _odd_space(content: bytes) -> str:
    """An editor shows these characters as spaces, so the parser's own message would not lead anyone to them."""
    for number, line in enumerate(decode(content).splitlines(), 1):
        if "\N{NO-BREAK SPACE}" in line or line.lstrip(" ").startswith("\t"):
            return f". Line {number} has a tab or a non-breaking space: replace it with plain spaces"
    return ""


def registry_clients(config: Config) -> Callable[[], Registries]:
    """Returns a factory of registry clients, which share their CAs, and their caches of credentials and manifests."""
    settings = config.registries
    return partial(Registries, settings.network(), image_limits(config), settings.providers(), ManifestCache())


def image_limits(config: Config) -> Limits:
    return Limits(**dict(config.limits))


class _NoRepeatedKeys(yaml.CSafeLoader):
    """Rejects duplicate keys. By default, PyYAML lets a later key silently replace an earlier one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        counts = Counter(str(key.value) for key, _ in node.value)
        if repeated := next((key for key, _ in node.value if counts[str(key.value)] > 1), None):
            raise yaml.MarkedYAMLError(
                problem=f"the key {repeated.value} is repeated", problem_mark=repeated.start_mark
            )
        return super().construct_mapping(node, deep)
