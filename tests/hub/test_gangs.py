import random

import pytest

from tkm.api.hub import Vote
from tkm.hub.gangs import Gangs


def vote(pod, state="ready", size=3, **more):
    return Vote(gang="g", size=size, pod=str(pod), container="c", subject="0" * 16, state=state, **more)


@pytest.mark.parametrize("seed", range(50))
def test_all_pods_of_a_gang_get_the_same_verdict_and_none_before_all_have_the_entries(seed):
    dice, gangs, verdicts = random.Random(seed), Gangs(), {}
    joins_at = [dice.randrange(20) for _ in range(3)]
    ready_at = [at + dice.randrange(20) for at in joins_at]
    writes_at = [at + dice.randrange(5, 80) for at in joins_at]
    for now in range(100):
        for pod in (pod for pod in range(3) if joins_at[pod] <= now and verdicts.get(pod) is None):
            own = vote(pod, "ready" if ready_at[pod] <= now else None, is_too_late=writes_at[pod] <= now)
            verdicts[pod] = gangs.verdict("cache", own, now)
            assert not verdicts[pod] or now >= max(ready_at)
    assert set(verdicts.values()) in ({True}, {False})
    assert verdicts[0] or min(writes_at) <= max(ready_at)


def test_pods_that_see_different_states_of_the_cache_wait_until_they_agree():
    gangs = Gangs()
    assert [gangs.verdict("cache", vote(pod, state, 2), 0) for pod, state in enumerate(("old", "new"))] == [None, None]
    assert [gangs.verdict("cache", vote(pod, "new", 2), 1) for pod in (0, 1)] == [True, True]


def test_a_gang_of_unknown_size_waits_a_moment_for_more_pods():
    gangs = Gangs()
    assert [gangs.verdict("cache", vote(0, size=None), now) for now in (0, 0.5, 1.5)] == [None, None, True]
