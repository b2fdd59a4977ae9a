import pytest

from tkm.agent.containers.trial import Proof, Trials
from tkm.api.trial import SECONDS_BETWEEN_TRIALS

PROBED = {"readinessProbe": {"periodSeconds": 10, "failureThreshold": 3}}


@pytest.mark.parametrize(
    ("container", "readiness", "until", "has_run_well"),
    [
        ({}, {1: True, 59: True}, 0, False),
        ({}, {1: True, 70: True}, 10, True),
        (PROBED, {1: False, 20: True}, 20, True),
        (PROBED, {1: False, 20: True, 55: True}, 25, True),
        (PROBED, {1: False, 500: False}, 440, False),
    ],
)
def test_only_a_probe_or_a_minute_proves_what_a_running_container_wrote(container, readiness, until, has_run_well):
    proof = Proof(container, started_at=0)
    for now, is_ready in readiness.items():
        proof.note_running(is_ready, has_started=True, now=now)
    assert (proof.until, proof.has_run_well) == (until, has_run_well)


def cold_starts(trials, times, had_cache=True):
    found = []
    for now in times:
        trials.note_start(is_cold := trials.starts_cold(None, now), now)
        trials.note_failure(had_cache and not is_cold, Proof({}, now), now)
        found.append(is_cold)
    return found


@pytest.mark.parametrize("had_cache", [True, False])
def test_only_a_container_that_got_the_cache_speaks_for_it(had_cache):
    (trials := Trials()).note_running_well(had_cache, can_replace=True, in_fleet=None, now=1)
    assert trials.ran_well_at == (1 if had_cache else None)


def test_a_container_that_always_fails_gets_one_cold_trial_an_hour():
    assert cold_starts(trials := Trials(), range(6)) == [False, False, True, False, False, False]
    assert cold_starts(trials, [SECONDS_BETWEEN_TRIALS + 10] * 2) == [True, False]
    assert cold_starts(Trials(), range(6), had_cache=False) == [False] * 6


def test_a_trial_must_outlast_the_runs_that_failed_after_they_were_ready():
    (trials := Trials()).note_failure(True, Proof(PROBED, started_at=0, has_run_well=True), now=100)
    trial = Proof(PROBED, started_at=200, has_run_well=True)
    assert [trial.has_outlasted(trials.must_last, now) for now in (310, 400)] == [False, True]
