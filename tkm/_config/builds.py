"""Settings for build pods: the platform, and the volumes and variables that each accelerator needs."""

from typing import Annotated, Literal

from pydantic import Field

from tkm._config.registries import Variable
from tkm._config.section import Section

Platform = Literal["Kubernetes", "OpenShift", "Tanzu", "GKE", "EKS", "AKS", "OKE", "Ezmeral", "RKE"]

_AbsolutePath = Annotated[str, Field(pattern="^/")]


class HostVolume(Section):
    name: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$")]
    """The volume's name."""
    host_path: _AbsolutePath
    """The directory on the node."""
    mount_path: _AbsolutePath
    """Where the container sees it."""


class Accelerator(Section):
    volumes: tuple[HostVolume, ...] = ()
    """Read-only hostPath volumes, such as the driver's directory."""
    env: tuple[Variable, ...] = ()
    """Environment variables."""


class PlatformSettings(Section):
    name: Platform | Literal["auto"] = "auto"
    """With auto, the operator detects the platform from the nodes' labels."""
    openshift_scc: str | None = None
    """On OpenShift, the SCC that the pods of Builds must use."""
