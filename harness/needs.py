"""What a test needs, and cannot install without root."""

import os

import pytest


def needs(is_there, what):
    """Skips the test without it. In CI, where nothing may be missing, fails it."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"it needs {what}")
