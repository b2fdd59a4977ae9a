import pytest

from harness.faults import chaos


@pytest.mark.slow
async def test_a_short_run_of_every_fault_is_survived():
    assert (await chaos.run(faults=24, seed=0))["warm volumes"] > 1
