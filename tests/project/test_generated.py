import pytest

from harness.project.generate import generated
from harness.project.reference import reference
from tkm.api import crds


@pytest.mark.integration
def test_generated_files_are_not_stale():
    stale = [path.name for path, content in generated() if not path.exists() or path.read_text() != content]
    assert stale == [], "run `make generate`"


def test_every_public_name_is_described():
    assert [row for row in reference().splitlines() if row.endswith("|  |")] == []


def test_every_field_of_every_crd_is_described():
    def undescribed(schema, path):
        for name, field in schema.get("properties", {}).items():
            if "description" not in field and f"{path}.{name}" not in (".apiVersion", ".kind", ".metadata"):
                yield f"{path}.{name}"
            yield from undescribed(field, f"{path}.{name}")
        for inner in ("items", "additionalProperties"):
            yield from undescribed(schema[inner], path) if inner in schema else ()

    for crd in crds():
        assert list(undescribed(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "")) == []
