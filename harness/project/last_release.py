"""Takes the files of the last release from the repository's history."""

import subprocess

from harness.project.manifests import ROOT

COMMIT = "6b95c62e989702677bdd3a1e63ae8bbbce9904ed"


def check_out(directory):
    """Fills the directory with the released files. Returns False if this clone lacks that commit."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode == 0:
        subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return archive.returncode == 0
