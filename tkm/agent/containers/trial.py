"""Judges how a container runs, and decides when it gets a cold trial. It does no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tkm.api.trial import FAILURES_BEFORE_TRIAL, SECONDS_BETWEEN_TRIALS, Trial

PROOF_SECONDS = 60
_MARGIN = 2
"""A cold container is slower to get as far."""


@dataclass
class Proof:
    """How much of one run's work the run itself has proved."""

    container: Mapping[str, Any]
    started_at: float
    until: float = 0
    """All that the container wrote before this time is proved."""
    has_run_well: bool = False
    is_counted: bool = False
    """True once the container's trials have taken note that it ran well."""
    _was_unready: bool = False

    @property
    def has_succeeded(self) -> bool:
        return self.until == float("inf")

    def note_running(self, is_ready: bool, has_started: bool, now: float) -> None:
        """A container with no probe is Ready at once, so that alone proves nothing."""
        probe = self.container.get("readinessProbe")
        if now - self.started_at >= PROOF_SECONDS:
            self.until = max(self.until, now - PROOF_SECONDS)
        if probe and is_ready:
            # The kubelet reports only changes, so a steady container has passed a probe once it could have failed.
            to_fail = probe.get("periodSeconds", 10) * probe.get("failureThreshold", 3)
            self.until = max(self.until, now if self._was_unready else now - to_fail)
        self._was_unready = not is_ready
        is_old = now - self.started_at >= PROOF_SECONDS
        self.has_run_well |= is_ready if probe else is_old and (has_started or "startupProbe" not in self.container)

    def has_outlasted(self, seconds: float, now: float) -> bool:
        return self.has_succeeded or (self.has_run_well and now - self.started_at >= seconds)

    def note_success(self) -> None:
        self.until, self.has_run_well = float("inf"), True


@dataclass
class Trials:
    """What one pod's container has shown about its cache, over its restarts."""

    failures: list[float] = field(default_factory=list)
    must_last: float = 0
    """A cold trial has shown nothing until it has outlasted the runs that failed after they had run well."""
    ran_well_at: float | None = None
    state: Literal["Running", "Passed", "Failed"] | None = None
    state_at: float = 0
    is_bypassing: bool = False
    """True if a trial passed, and the container cannot replace what it was given."""

    def starts_cold(self, in_fleet: Trial | None, now: float) -> bool:
        """`in_fleet` is what the operator has concluded from all the workload's pods."""
        if self.state == "Failed" and now - self.state_at < SECONDS_BETWEEN_TRIALS:
            return False
        state = in_fleet and in_fleet.state
        has_failed_enough = len(self.failures) >= FAILURES_BEFORE_TRIAL and state != "Cleared"
        return has_failed_enough or state in ("Suspected", "Bypassed")

    def note_start(self, is_cold: bool, now: float) -> None:
        if is_cold:
            self.state, self.state_at = "Running", now
        elif self.state == "Running":
            self.state = None

    def note_running_well(self, had_cache: bool, can_replace: bool, in_fleet: Trial | None, now: float) -> None:
        if self.state == "Running" and in_fleet and in_fleet.state == "Bypassed":
            self.state, self.failures = None, []  # It only followed a verdict, which must be able to expire.
        elif self.state == "Running":
            self.state, self.state_at, self.is_bypassing = "Passed", now, not can_replace
            self.failures = []
        elif had_cache:
            self.ran_well_at = now

    def note_failure(self, had_cache: bool, proof: Proof, now: float) -> None:
        if self.state == "Running":
            self.state, self.state_at, self.failures, self.is_bypassing = "Failed", now, [], False
        elif had_cache:
            self.failures = [*self.failures, now][-FAILURES_BEFORE_TRIAL:]
            self.must_last = round(_MARGIN * (now - proof.started_at)) if proof.has_run_well else 0

    def note_other_cache(self) -> None:
        """Called when what the container failed with is gone."""
        self.failures, self.is_bypassing = [], False
