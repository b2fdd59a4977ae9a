"""Takes the files and the documented examples of the last release from the repository's history."""

import re
import subprocess

from harness.project.manifests import ROOT

COMMIT = "6b95c62e989702677bdd3a1e63ae8bbbce9904ed"


def check_out(directory):
    """Fills the directory with the released files. Returns False if this clone lacks that commit."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode == 0:
        subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return archive.returncode == 0


def user_docs(directory):
    """Returns the text of each page in a directory that `check_out` filled, except for the generated reference."""
    pages = [directory / "README.md", *sorted(directory.glob("docs/*.md"))]
    return {page.name: page.read_text() for page in pages if page.name != "reference.md"}


def code_blocks(text, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [code for language, code in found if language in languages]
