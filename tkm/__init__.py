"""The Triton Kernel Manager.

The public API is the names in `__all__` of `tkm.kube`, `tkm.informers`, `tkm.runtime`, `tkm.testing`, `tkm.api` and
`tkm.operator`. Everything else, including any attribute or module named `internal`, may change in any release.
"""

__version__ = "0.2.0"
