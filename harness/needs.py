"""What a test needs, and cannot install without root."""

import os
from pathlib import Path

import pytest


def needs(is_there, what):
    """Skips the test without it. In CI, where nothing may be missing, fails it."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"it needs {what}")


def sample_data():
    """Third parties' images and CRDs, which are kept beside the checkout and not in it."""
    path = Path(__file__).parents[2] / "shared/data"
    needs(path.is_dir(), f"the sample data at {path}")
    return path
