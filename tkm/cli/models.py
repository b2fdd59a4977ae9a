"""`tkm models`"""

import sys
from pathlib import Path
from typing import Any

import yaml

from tkm._common.errors import TkmError
from tkm._common.text import read_text
from tkm._common.yamls import documents_in
from tkm.cli.session import Session
from tkm.kube.internal import models_from_crds


async def run(session: Session, files: tuple[Path, ...]) -> None:
    crds = [crd for file in files for crd in _crds_in(file)]
    try:
        source = models_from_crds(crds)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        cause = f"it has no field {error}" if isinstance(error, KeyError) else f"a value is empty or wrong ({error})"
        advice = "`kubectl apply --dry-run=server` tells where"
        raise TkmError(f"a CRD is not valid for apiextensions.k8s.io/v1: {cause}. {advice}") from None
    sys.stdout.buffer.write(source.encode())  # Python source is UTF-8, whatever the locale.


def _crds_in(file: Path) -> list[Any]:
    text = read_text(Path("/dev/stdin") if str(file) == "-" else file, "the CRD")
    try:
        documents = [each for each in documents_in(text) if isinstance(each, dict)]
    except (yaml.YAMLError, ValueError) as error:
        raise TkmError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    objects = [item for each in documents for item in each.get("items") or [each] if isinstance(item, dict)]
    if not (crds := [each for each in objects if each.get("kind") == "CustomResourceDefinition"]):
        raise TkmError(f"{file} holds no CustomResourceDefinition: get one with `kubectl get crd NAME -o yaml`")
    return crds
