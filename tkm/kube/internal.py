"""Non-public names that TKM's other packages may import from this one."""

from tkm.kube._codegen import models_from_crds
from tkm.kube._decode import Bookmark, Undecodable, decode_object, prepare_decoding
from tkm.kube._errors import describe_invalid, is_transient
from tkm.kube._lenient import read_leniently
from tkm.kube._listwatch import list_all, stream_all, watch
from tkm.kube._log import Line
from tkm.kube._meta import micro_time
from tkm.kube._model import Json
from tkm.kube._resource import R, S, kind_for, no_namespace, plural_of, type_of
from tkm.kube._selectors import Labels, as_selector, selector_query
from tkm.kube._writes import write_observer

__all__ = [
    "Bookmark",
    "Json",
    "Labels",
    "Line",
    "R",
    "S",
    "Undecodable",
    "as_selector",
    "decode_object",
    "describe_invalid",
    "is_transient",
    "kind_for",
    "list_all",
    "micro_time",
    "models_from_crds",
    "no_namespace",
    "plural_of",
    "prepare_decoding",
    "read_leniently",
    "selector_query",
    "stream_all",
    "type_of",
    "watch",
    "write_observer",
]
