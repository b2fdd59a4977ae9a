import pytest

from tkm.api.trial import Given
from tkm.controllers.cache.trials import binding, trials_after
from tkm.controllers.cache.usage import Witness, _Container

GIVEN = Given(entries=3, learned_until=1, teachers=("teacher",))


def pod(is_active=True, is_unpublished=False, **facts):
    return Witness(
        "pod", _Container(delivery="d", subject="s", workload="w", given=GIVEN, **facts), is_active, is_unpublished
    )


FAILED = [pod(failures=(10,)), pod(failures=(11,))]
SUSPECTED = trials_after((), FAILED, 12)


@pytest.mark.parametrize(
    ("before", "pods", "states"),
    [
        ((), FAILED[:1], []),
        ((), FAILED, ["Suspected"]),
        ((), [*FAILED, pod(ran_well_at=5)], []),
        ((), [*FAILED, pod(ran_well_at=5, is_active=False)], ["Suspected"]),
        ((), [pod(ran_well_at=at, failures=(at + 1,), is_active=False) for at in (5, 10)], ["Suspected"]),
        ((), [pod(trial="Passed", trial_at=15, is_bypassing=True), pod(ran_well_at=5)], []),
        (SUSPECTED, [], ["Suspected"]),
        (SUSPECTED, [pod(ran_well_at=15)], []),
        (SUSPECTED, [pod(trial="Failed", trial_at=15)], ["Cleared"]),
        (SUSPECTED, [pod(trial="Passed", trial_at=15, is_unpublished=True)], ["Suspected"]),
        (SUSPECTED, [*FAILED, pod(trial="Passed", trial_at=15)], ["Healed"]),
        (SUSPECTED, [pod(trial="Passed", trial_at=15, is_bypassing=True)], ["Bypassed"]),
    ],
)
def test_a_verdict_follows_from_all_pods_and_then_stands(before, pods, states):
    after = trials_after(before, pods, 20)
    assert [each.state for each in after] == states
    assert trials_after(after, pods, 30) == after or not after


def test_agents_hear_of_no_healed_trial_and_every_verdict_is_forgotten_in_time():
    healed = trials_after(SUSPECTED, [pod(trial="Passed", trial_at=15)], 20)
    assert (binding(SUSPECTED, 20), binding(healed, 20)) == (SUSPECTED, ())
    still_running = [pod(trial="Passed", trial_at=25)]
    assert trials_after(SUSPECTED, [], 4000) == trials_after(healed, still_running, 86_421) == ()
    assert trials_after((), still_running, 86_422) == ()


def test_replicas_that_passed_an_earlier_trial_do_not_hide_new_failures():
    healed = trials_after(SUSPECTED, [pod(trial="Passed", trial_at=15)], 20)
    pods = [pod(trial="Passed", trial_at=25), pod(failures=(50, 60))]
    assert [each.state for each in trials_after(healed, pods, 70)] == ["Suspected"]
