"""Reads metrics and probes as Prometheus and the kubelet do."""

import aiohttp
from prometheus_client.parser import text_string_to_metric_families


async def fetch(url, **options):
    async with aiohttp.ClientSession() as session, session.get(url, **options) as response:
        return response.status, await response.text()


def total(exposition, name, **labels):
    """Returns the sum of the series that are called `name` and have `labels`."""
    samples = (sample for family in text_string_to_metric_families(exposition) for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
