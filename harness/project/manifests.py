"""Renders the kustomize manifests, which are also the source of the Helm chart and the OLM bundle."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from tkm.testing import program

ROOT = Path(__file__).parents[2]
MANIFESTS = ROOT / "manifests"


def kustomize(directory):
    done = subprocess.run([program("kustomize"), "build", directory], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def write_overlay(directory, *components, **more):
    """Writes a kustomization of the default manifests with these components. `more` holds its other fields."""
    manifests = os.path.relpath(MANIFESTS, directory)
    kustomization = {
        "resources": [f"{manifests}/default"],
        "components": [f"{manifests}/components/{name}" for name in components],
    }
    Path(directory, "kustomization.yaml").write_text(json.dumps(kustomization | more))
    return directory


def render(*components, **more):
    with tempfile.TemporaryDirectory() as directory:
        return kustomize(write_overlay(directory, *components, **more))


def by_name(rendered):
    objects = filter(None, yaml.load_all(rendered, yaml.CSafeLoader))
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
