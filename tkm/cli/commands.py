"""Declares the commands and their options. Each command is implemented in the module of the same name."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import click

from tkm import __version__
from tkm._common.user_path import UserPath

_PATH = UserPath()

EXIT_CODES = {
    0: "Success",
    1: "Any other failure, such as an invalid cache, image or key",
    2: "An invalid argument or reference",
    3: "The image or the cache does not exist",
    4: "Access was denied",
    5: "The registry or the hub could not be reached",
    6: "The image does not fit the host or the named GPU",
    7: "None of the named signers signed the image",
    8: "`tkm status --check` or `tkm doctor` found a problem",
    130: "The command was interrupted",
    141: "The reader of the output closed the pipe",
}
# A paragraph that starts with \b is one that click does not wrap.
_EPILOG = "\b\nExit codes:\n" + "\n".join(f"{code:>5}  {meaning}" for code, meaning in EXIT_CODES.items())

output = click.option(
    "-o", "--output", type=click.Choice(["table", "json"]), default="table", help="The output format."
)


def _combine(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


registry = _combine(
    click.option("--ca-file", type=_PATH, envvar="TKM_REGISTRY_CA_FILE", help="An extra CA to trust for the registry."),
    click.option("--plain-http", is_flag=True, help="Allow plain HTTP to a registry that is not on localhost."),
)
config = click.option(
    "--config", type=_PATH, envvar="TKM_CONFIG", help="A TKM configuration file for additional caches and other limits."
)
cluster = _combine(
    click.option("--kubeconfig", type=_PATH, help="The kubeconfig file. The default is the same as kubectl's."),
    click.option("--context", help="The kubeconfig context to use."),
)
cache_in_cluster = _combine(
    click.option("-n", "--namespace", help="The namespace of tkc/NAME. The default comes from the kubeconfig context."),
    cluster,
)
signers = _combine(
    click.option("--key", "keys", metavar="FILE", multiple=True, help="Require a signature by this public key."),
    click.option("--issuer", metavar="URL", help="Require a keyless signature from this OIDC issuer. Needs --subject."),
    click.option("--subject", help="The keyless signer's email address or URI; * is a wildcard. Needs --issuer."),
    click.option(
        "--trusted-root",
        type=_PATH,
        help="The trusted root for keyless signatures. The default is Sigstore's public root.",
    ),
)


def _run(module: str, options: dict[str, Any]) -> None:
    from tkm.cli.running import run

    run(importlib.import_module(f"tkm.cli.{module}").run, options)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120}, epilog=_EPILOG)
@click.version_option(__version__, message="%(prog)s %(version)s")
def tkm() -> None:
    """Show why pods compile GPU kernels, steer what caches learn, and ship caches as OCI images.

    REF is a registry reference, or oci:DIR for a directory. A GPU is written cuda:90, hip:gfx942 or
    "cuda:90:NVIDIA H100 80GB HBM3". A tree is one compiler's cache directory, and a target is the hardware that it was
    compiled for.
    """


@tkm.command()
@click.argument("ref")
@click.argument("directories", metavar="[DIR]...", nargs=-1, type=_PATH)
@click.option(
    "--opaque",
    metavar="NAME:VAR=DIR",
    multiple=True,
    help="Pack DIR unchanged as the tree NAME, which the compiler finds through the environment variable VAR.",
)
@click.option(
    "--target", metavar="GPU", help="The target of a cache that does not record one, such as cuda:90 or cpu:amd64."
)
@click.option("--strip", is_flag=True, help="Leave out intermediate files, which a cache hit does not need.")
@click.option(
    "--record-times/--no-record-times",
    default=True,
    help="Record how long the kernels took. Without it, hits save no seconds, but equal kernels give one digest.",
)
@click.option("--append", is_flag=True, help="Add to what REF already holds, instead of replacing it.")
@click.option(
    "--base", metavar="REF", help="Reuse the layers of this earlier image, so that nodes fetch only what has changed."
)
@click.option("--for", "built_for", metavar="IMAGE", help="Record the workload image that compiled the cache.")
@click.option(
    "--format",
    type=click.Choice(["tkm", "mcv"]),
    default="tkm",
    help="The image format. Use mcv for clusters that run GKM.",
)
@click.option("--key", metavar="FILE", help="Sign with this private key. Set COSIGN_PASSWORD to its password.")
@config
@registry
@output
def push(**options: Any) -> None:
    """Pack caches and push them as an image.

    With no DIR, TKM looks for every known cache in the directory where its compiler writes it.
    """
    _run("push", options)


@tkm.command()
@click.argument("ref")
@click.argument("directory", metavar="DIR", type=_PATH)
@click.option("--gpu", "gpus", metavar="GPU", multiple=True, help="Pull for this GPU instead of this host's GPUs.")
@click.option("--tree", help="Pull only this tree.")
@click.option("--mount-path", help="The path at which the compiler will see DIR, if DIR is mounted elsewhere.")
@click.option("--workload", metavar="ID", help="Pull this workload of tkc/NAME, and not the one that taught last.")
@cache_in_cluster
@signers
@config
@registry
@output
def pull(**options: Any) -> None:
    """Unpack an image into DIR, and rewrite its paths to work there.

    With tkc/NAME as REF, it unpacks what that cache has learned.
    """
    _run("pull", options)


@tkm.command()
@click.argument("source", metavar="DIR|REF")
@click.option("--target", metavar="GPU", help="The target of a cache directory that does not record one.")
@cache_in_cluster
@config
@registry
@output
def inspect(**options: Any) -> None:
    """Show the trees, targets and kernels of a directory or an image.

    With tkc/NAME as REF, it lists what that cache has learned, by workload.
    """
    _run("inspect", options)


@tkm.command()
@click.argument("ref")
@click.option(
    "--key", metavar="FILE", required=True, help="Sign with this private key. Set COSIGN_PASSWORD to its password."
)
@registry
@output
def sign(**options: Any) -> None:
    """Sign an image, as cosign does."""
    _run("sign", options)


@tkm.command()
@click.argument("ref")
@signers
@registry
@output
def verify(**options: Any) -> None:
    """Check that one of the named signers signed an image."""
    _run("verify", options)


@tkm.command()
@config
@output
def env(**options: Any) -> None:
    """Print the cache environment variables that pods get.

    Set them before you run a workload, to capture its caches at the paths that pods use: eval "$(tkm env)"
    """
    _run("env", options)


@tkm.command()
@output
def gpus(**options: Any) -> None:
    """Show this host's GPUs."""
    _run("gpus", options)


@tkm.command()
@click.argument("ref")
@click.option("--gpu", "gpus", metavar="GPU", multiple=True, help="Check this GPU instead of this host's GPUs.")
@click.option("--tree", help="Check only this tree.")
@registry
@output
def check(**options: Any) -> None:
    """Check whether each tree of an image fits each GPU."""
    _run("check", options)


@tkm.command()
@click.argument("directory", metavar="DIR", type=_PATH)
@click.option("--older-than", metavar="AGE", help="Remove entries older than AGE, such as 30d or 12h.")
@click.option(
    "--kernel", "kernels", metavar="NAME", multiple=True, help="Remove kernels with this name; * is a wildcard."
)
@click.option("--target", "targets", metavar="GPU", multiple=True, help="Remove entries compiled for this GPU.")
@click.option("--strip", is_flag=True, help="Remove the intermediate files of the remaining kernels.")
@click.option("-n", "--dry-run", is_flag=True, help="Show what would be removed, and change nothing.")
@output
def prune(**options: Any) -> None:
    """Remove entries from a local cache.

    An entry is removed if it matches every condition that you give.
    """
    _run("prune", options)


@tkm.command()
@click.option(
    "-n", "--namespace", help="Show only this namespace. The default is all namespaces, if you may list them."
)
@click.option("-A", "--all-namespaces", is_flag=True, help="Show all namespaces, and fail if you may not list them.")
@click.option("--check", is_flag=True, help="Exit with 8 if there is a problem.")
@cluster
@output
def status(**options: Any) -> None:
    """Summarise a cluster's caches, Builds, nodes and pods."""
    _run("status", options)


@tkm.command()
@click.argument("name", metavar="POD")
@click.argument("after_kind", metavar="[NAME]", required=False)
@click.option("-n", "--namespace", help="The pod's namespace. The default comes from the kubeconfig context.")
@cluster
@output
def explain(**options: Any) -> None:
    """Show which cache a pod got, what it still compiled, and why.

    In place of POD, you can name a workload as for kubectl: deploy/llama, or job train. The command then explains the
    workload's pod that did worst.
    """
    _run("explain", options)


@tkm.command()
@click.argument("cache")
@cache_in_cluster
@output
def workloads(**options: Any) -> None:
    """List what a cache has learned, by workload."""
    _run("workloads", options)


@tkm.command()
@click.argument("cache")
@click.option("--workload", metavar="ID", help="A workload that `tkm workloads` lists.")
@click.option("--entry", metavar="KEY", help="The key of an entry, as `tkm explain` shows it.")
@cache_in_cluster
def forget(**options: Any) -> None:
    """Drop a workload or an entry from a cache, so that the next pod compiles it and the cache learns it anew."""
    _run("forget", options)


@tkm.command()
@click.option("-n", "--namespace", help="The namespace to check learning in. The default comes from the context.")
@click.option("--probe", is_flag=True, help="Also run a short pod that teaches, and one that reads what it taught.")
@cluster
@output
def doctor(**options: Any) -> None:
    """Check an installation, and say how to fix what is wrong. It exits with 8 if a check fails."""
    _run("doctor", options)


@tkm.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=_PATH)
def models(**options: Any) -> None:
    """Print Python models for the CRDs in YAML or JSON files. With - it reads standard input."""
    _run("models", options)


@tkm.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    For example: source <(tkm completion bash)
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(tkm, {}, "tkm", "_TKM_COMPLETE").source())
