from decimal import Decimal

import pytest

from tkm.kube import parse_quantity


@pytest.mark.parametrize(
    ("text", "value"),
    {"2": "2", "500m": "0.5", "1.5Gi": "1610612736", "3k": "3000", "1E": "1e18", "1e3": "1000", ".5n": "5e-10"}.items(),
)
def test_each_suffix_has_its_value(text, value):
    assert parse_quantity(text) == Decimal(value)


@pytest.mark.parametrize("text", ["", "1K", "1gi", "1GB", "1 Gi", "Gi", "1.2.3", "1\n"])
def test_what_the_api_server_refuses_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)
