"""The Triton Kernel Manager.

Public are the names in `__all__` of `tkm.kube`, `tkm.informers`, `tkm.runtime`, `tkm.testing`, `tkm.api` and
`tkm.operator`. Everything else may change in any release.
"""

__version__ = "0.1.0"
