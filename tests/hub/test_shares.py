import random

import pytest

from tkm.hub.shares import Size, room_for

PLENTY = 1 << 60


def test_a_namespaces_caches_share_its_limit_and_small_ones_leave_the_rest_to_large_ones():
    large, others = Size("a", 90, 9), [Size("a", 10, 1), Size("a", 80, 8), Size("b", 100, 10)]
    assert room_for(large, others, 100, PLENTY) == 45
    assert room_for(others[2], [large, *others[:2]], 100, PLENTY) == 100


def test_on_a_full_disk_only_the_namespace_that_takes_most_shrinks():
    greedy, modest = Size("greedy", 900, 90), Size("modest", 40, 20)
    assert room_for(greedy, [modest], PLENTY, 100) == 800
    assert room_for(modest, [greedy], PLENTY, 100) == 100
    assert room_for(Size("new", 0, 0), [greedy, modest], 1000, 100) == 1000


@pytest.mark.parametrize("seed", range(20))
def test_once_each_cache_keeps_to_its_room_all_fit_and_none_below_an_equal_share_has_shrunk(seed):
    chance = random.Random(seed)
    sizes = [Size(chance.choice("abc"), size := chance.randint(1, 10_000), size) for _ in range(chance.randint(1, 9))]
    kept = [
        min(each.unpacked, room_for(each, sizes[:n] + sizes[n + 1 :], PLENTY, 9000)) for n, each in enumerate(sizes)
    ]
    assert sum(kept) <= 9000
    assert all(now >= min(each.unpacked, 3000 // len(sizes)) for now, each in zip(kept, sizes, strict=True))
