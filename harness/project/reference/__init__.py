"""Writes docs/reference.md from the source."""

from harness.project.reference.commands import commands
from harness.project.reference.configuration import configuration
from harness.project.reference.kinds import kinds
from harness.project.reference.known_caches import known_caches
from harness.project.reference.library import library
from harness.project.reference.metrics import metrics

INTRODUCTION = """# Reference

`make generate` writes this page from the source. It lists the [commands](#commands), the
[configuration](#configuration), the [known caches](#known-caches), the [metrics](#metrics), the
[fields of each kind](#tritonkernelcache), and the [public Python names](#tkmkube).
"""


def reference():
    return "\n".join([INTRODUCTION, *commands(), *configuration(), *known_caches(), *metrics(), *kinds(), *library()])
