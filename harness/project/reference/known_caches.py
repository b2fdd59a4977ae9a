"""The table of known caches, and the fields that the configuration can give a row."""

from harness.project.reference.source import attributes
from harness.project.reference.tables import as_code, header, row
from tkm._config.caches import CacheSettings
from tkm.caches.kinds import KINDS
from tkm.caches.known import BUILT_IN, KnownCache


def known_caches():
    yield (
        "## Known caches\n\nEach row is one tree, which is one compiler's cache directory. The note "
        '"Only if shipped" refers to the field `inject` below.\n'
    )
    yield header("Tree", "Variable", "Usual directory", "Notes")
    for cache in BUILT_IN:
        directory = "/".join(filter(None, (cache.usual_directory, cache.subdirectory)))
        yield row(cache.name, f"`{cache.env}`", f"`{directory}`" if directory else "-", " ".join(_notes(cache)) or "-")
    yield (
        "\n### The fields of a row\n\nThe configuration's `caches` adds rows and changes them. A new row needs `env` "
        "and `compiled`. To change a built-in row, give only the fields that differ. You cannot change "
        f"{as_code(name for name in KINDS if name in {cache.name for cache in BUILT_IN})}, whose formats TKM parses. "
        "Patterns are shell globs, matched against the end of a path.\n"
    )
    yield header("Field", "Meaning")
    meanings = attributes(KnownCache)
    yield from (row(field.alias, meanings[name]) for name, field in CacheSettings.model_fields.items())
    yield ""


def _notes(cache):
    if cache.bound_to_path:
        yield "Hits only at the path where it was built."
    if cache.inject == "shipped":
        yield "Only if shipped."
    if cache.inside:
        yield f"If the image lacks this tree, the variable points into the `{cache.inside[0]}` tree."
    if cache.settings:
        yield f"Pods also get {as_code(f'{name}={value}' for name, value in cache.settings.items())}."
