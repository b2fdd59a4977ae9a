"""Runs at the start of each Python process in a test of cloud identity, and keeps that process off the real clouds."""

import re
import sys

from tkm.oci import clouds

# TKM then recognizes a cloud's registry only under the reserved domain .test.
for name in ("_ECR", "_ARTIFACT_REGISTRY", "_ACR"):
    setattr(clouds, name, re.compile(rf"(?:{getattr(clouds, name).pattern})\.test"))


def only_loopback(event, arguments):
    """The vendors' libraries look up every host before they connect to it, even an IP address."""
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise RuntimeError(f"a test tried to reach {arguments[0]}")


if "tkm.oci.cloud_tokens" in sys.orig_argv:
    sys.addaudithook(only_loopback)
