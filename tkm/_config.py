"""The one configuration file that the operator and the agents share."""

import difflib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import AfterValidator, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from tkm._errors import TkmError
from tkm.kube import Model
from tkm.oci.limits import Limits
from tkm.oci.network import NetworkOptions
from tkm.oci.reference import parse_reference


class BadConfig(TkmError):
    reason = "InvalidConfiguration"


class _Section(Model):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                close = difflib.get_close_matches(str(key), known, n=1)
                hint = f"did you mean {close[0]}?" if close else f"there are: {', '.join(known)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        # A section or list whose every line is commented out reads as null.
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


def _registry_host(text: str) -> str:
    host = text.partition("://")[2].rstrip("/") or text
    try:
        if "/" not in host and (parsed := parse_reference(f"{host}/x")).repository in ("x", "library/x"):
            return parsed.registry
    except TkmError:
        pass
    raise ValueError("must be a registry's host, as in registry.example.com:5000")


RegistryHost = Annotated[str, AfterValidator(_registry_host)]


def _own_taint(key: str) -> str:
    if "tkm" not in key:
        raise ValueError("must contain tkm, since the agents' admission policy lets them remove no other taint")
    return key


class Logging(_Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"


class RegistrySettings(_Section):
    plain_http: tuple[RegistryHost, ...] = ()
    ca_files: tuple[Path, ...] = ()


class LimitSettings(_Section):
    manifest_bytes: PositiveInt = Limits.manifest_bytes
    manifests: PositiveInt = Limits.manifests
    nesting: PositiveInt = Limits.nesting
    layers: PositiveInt = Limits.layers
    files: PositiveInt = Limits.files
    path_depth: Annotated[int, Field(ge=1, le=256)] = Limits.path_depth
    unpacked_bytes: PositiveInt = Limits.unpacked_bytes
    mcv_bytes: PositiveInt = Limits.mcv_bytes


class AgentSettings(_Section):
    volume_mode: Literal["auto", "copy"] = "auto"
    parallel_pulls: Annotated[int, Field(ge=1, le=16)] = 2
    startup_taint: Annotated[str, AfterValidator(_own_taint)] = "tkm.io/agent-not-ready"


class Config(_Section):
    """TKM's settings, as docs/install.md describes them."""

    logging: Logging = Logging()
    registries: RegistrySettings = RegistrySettings()
    limits: LimitSettings = LimitSettings()
    agent: AgentSettings = AgentSettings()

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            config = cls.model_validate(yaml.load(path.read_bytes(), _NoRepeatedKeys) or {})
        except OSError as error:
            raise BadConfig(f"cannot read the configuration {path}: {error.strerror}") from None
        except yaml.reader.ReaderError:
            raise BadConfig(f"{path} is not text: save it as UTF-8") from None
        except yaml.YAMLError as error:
            raise BadConfig(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, each['loc'])) or 'top level'}: {each['msg'].removeprefix('Value error, ')}"
                for each in error.errors()
            )
            raise BadConfig(f"{path}: {'; '.join(problems)}") from None
        return config

    def _network(self) -> NetworkOptions:
        options = NetworkOptions(ca_files=self.registries.ca_files, plain_http=self.registries.plain_http)
        _ = options.tls  # a bad CA file stops the start, and not the first pull
        return options

    def _limits(self) -> Limits:
        return Limits(**{name: getattr(self.limits, name) for name in asdict(Limits())})


class _NoRepeatedKeys(yaml.SafeLoader):
    """YAML lets a later key silently replace an earlier one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        if repeated := next((key for key, _ in node.value if keys.count(key.value) > 1), None):
            raise yaml.MarkedYAMLError(
                problem=f"the key {repeated.value} is repeated", problem_mark=repeated.start_mark
            )
        return super().construct_mapping(node, deep)
