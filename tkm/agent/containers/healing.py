"""Prepares a container's trees for each run, and starts it cold if its cache may be why it fails."""

import os
import time
from dataclasses import asdict

from pydantic import TypeAdapter

from tkm._common.threads import in_thread
from tkm.agent.containers.membership import Membership
from tkm.agent.containers.restarts import Trees
from tkm.agent.containers.trial import PROOF_SECONDS, Proof, Trials
from tkm.agent.learning.delivering import Delivering
from tkm.agent.learning.identity import Identity
from tkm.agent.learning.places import Place
from tkm.agent.volumes.monitor import VolumeMonitor
from tkm.api.trial import Given, Trial
from tkm.caches.learnable import SNAPSHOT

_EARLY_SECONDS, _IN_TIME_SECONDS = 600, 5
_TOO_LATE = (
    "the container was restarted with another image, other code or a new epoch, and may have loaded its earlier cache "
    "before the agent could remove it: delete the pod"
)
_TRIALS = TypeAdapter(Trials)


class Healing:
    def __init__(self, member: Membership, delivering: Delivering, monitor: VolumeMonitor) -> None:
        self._member, self._delivering, self._receiving, self._monitor = (
            member,
            delivering,
            delivering.receiving,
            monitor,
        )
        mounts = (mount for each in member.description.containers for mount in each.get("volumeMounts", ()))
        self._trees = Trees(member.places, {mount["subPath"] for mount in mounts if "subPath" in mount})
        self.trials, self.given = _TRIALS.validate_python(member.enrolment.trials), member.enrolment.given
        self._identity: Identity | None = None
        self._has_progressed, self._is_tidy = True, True

    def resume(self, identity: Identity | None) -> None:
        """Takes over a run that an earlier agent saw begin."""
        self._identity = identity

    async def save(self) -> None:
        await self._member.save(trials=asdict(self.trials), given=self.given)

    async def before_run(self, has_other_code: bool) -> None:
        """Does as much as possible while no container runs, so that little is left once the next one exists."""
        if has_other_code:
            await self._start_afresh(time.time())
        if not self._is_tidy:
            await self._remove_leftovers(time.time())
        await self._set_aside_or_restore(time.time())

    async def begin_run(self, identity: Identity | None, created_at: float) -> None:
        member, earlier = self._member, self._member.enrolment
        self._identity = identity
        if earlier.attempt is not None:
            if (identity and identity.factors, member.epoch) != (earlier.factors, earlier.epoch):
                if await self._start_afresh(created_at) and time.time() - created_at > _IN_TIME_SECONDS:
                    member.warn("StaleEntries", _TOO_LATE)
                    await member.save(may_teach=False)
            else:
                await self._remove_leftovers(created_at)
        self._update_given()
        await self._set_aside_or_restore(created_at)
        self.trials.note_start(member.enrolment.is_cold, time.time())
        if member.enrolment.is_cold:
            what = self.given or "what its earlier runs wrote"
            member.warn("ColdTrial", f"starting without {what}, because its workload has failed with that")

    def is_newly_proved(self, proof: Proof) -> bool:
        in_fleet, is_trial = self._trial_in_fleet(), self.trials.state == "Running"
        must_last = max(self.trials.must_last, in_fleet.must_last if in_fleet else 0) if is_trial else 0
        return not proof.is_counted and proof.has_outlasted(must_last, time.time())

    def note_running(self, proof: Proof) -> None:
        member = self._member
        if not member.enrolment.is_cold:
            self._update_given()
        if self.is_newly_proved(proof):
            proof.is_counted = True
            has_image = any(each.layers for each in member.volumes)
            # A container that was too quick to get the entries shows nothing about them.
            had_cache = (has_image or bool(self._receiving.given)) and not self._delivering.why_cold
            self.trials.note_running_well(
                had_cache, member.teaches and not has_image, self._trial_in_fleet(), time.time()
            )

    async def end_run(self, proof: Proof, at: float) -> None:
        member, self._is_tidy = self._member, False
        self.note_running(proof)
        if proof.has_succeeded or (proof.is_counted and not self._may_have_just_loaded(proof, at)):
            self.trials.failures = []
        elif not member.pod.is_being_removed:
            written_at = await in_thread(self._trees.last_written_at)
            self._has_progressed, is_stuck = written_at >= proof.started_at, 0 < written_at < proof.started_at
            self.trials.note_failure(self.given is not None or is_stuck, proof, at)
            for volume_id in member.volume_ids:
                await self._monitor.discount_hits(volume_id)

    def _may_have_just_loaded(self, proof: Proof, at: float) -> bool:
        """A server loads some entries only for its first requests. In an opaque tree, the agent cannot see when."""
        volumes = () if self._member.enrolment.is_cold else map(self._monitor.get, self._member.volume_ids)
        return any(
            at - each.hit_counter.last_opened_at < PROOF_SECONDS
            if each.shows_every_load
            else at - proof.started_at < _EARLY_SECONDS
            for each in volumes
            if each and each.volume.state == "Warm"
        )

    async def _set_aside_or_restore(self, before: float) -> None:
        is_shared = len(self._member.description.containers) > 1  # Another container may be using the files.
        is_cold = not is_shared and self.trials.starts_cold(self._trial_in_fleet(), time.time())
        if is_cold and not self._member.enrolment.is_cold:
            snapshots = {place for place, key in self._receiving.given if key == SNAPSHOT}

            def is_suspect(place: Place, path: str, status: os.stat_result) -> bool:
                """What the container compiled itself stays while it makes progress, so that each try gets further."""
                is_in_snapshot = place in snapshots and place.layout.key_of(path) == SNAPSHOT
                return is_in_snapshot or not (self._has_progressed and place.is_by_pod(status))

            await in_thread(self._trees.remove, is_suspect, before)
            await self._receiving.forget(lambda *_: True)
        elif self._member.enrolment.is_cold and not is_cold:
            await self._receiving.restore_image(self._member.volumes)
        await self._member.save(is_cold=is_cold)

    async def _remove_leftovers(self, before: float) -> None:
        learned, withdrawn = self._member.learned, await self._withdrawn()
        await in_thread(self._trees.remove_leftovers, learned.deny if learned else (), withdrawn, before)
        self._is_tidy = True
        if withdrawn:
            self.trials.note_other_cache()
            await self._receiving.forget(lambda place, key: (place, key) in withdrawn)

    async def _withdrawn(self) -> set[tuple[Place, str]]:
        """Returns the given entries that another pod has replaced. An empty hub withdraws nothing."""
        member, receiving = self._member, self._receiving
        if not (member.learned and self._identity and receiving.given):
            return set()
        wanted = receiving.wanted(member.delivery, member.expected, self._identity)
        if (published := await receiving.published_origins(member.delivery, wanted)) is None:
            return set()
        return {
            where
            for where, given in receiving.given.items()
            if (
                now.version != given.version and now.teacher != member.id
                if (now := published.get(where))
                else any(part.place is where[0] for part in wanted)
            )
        }

    async def _start_afresh(self, before: float) -> int:
        """For a restart with another image, other code or a new epoch. Returns how many files it removed."""
        removed = await in_thread(self._trees.remove, lambda *_: True, before)
        await self._receiving.forget(lambda *_: True)
        await self._receiving.restore_image(self._member.volumes)
        self.trials, self.given, self._is_tidy = Trials(), None, True
        await self._member.save(epoch=self._member.epoch, may_teach=True, is_cold=False)
        return removed

    def _update_given(self) -> None:
        member, receiving = self._member, self._receiving
        wanted = receiving.wanted(member.delivery, member.expected, self._identity) if self._identity else {}
        segments = [each for some in wanted.values() for each in some]
        if (digest := next((each.digest for each in member.volumes if each.digest), None)) or segments:
            earlier = self.given or ((trial := self._trial_in_fleet()) and trial.set_aside)
            teachers = sorted(receiving.teachers) or (earlier.teachers if earlier else ())
            self.given = Given(
                digest=digest,
                entries=sum(each.entries for each in segments),
                learned_until=max((each.learned_at for each in segments), default=0),
                teachers=tuple(teachers),
            )

    def _trial_in_fleet(self) -> Trial | None:
        for trial in (each for each in self._member.delivery.spec.trials if each.subject == self._member.subject):
            is_outdated = trial.state == "Bypassed" and self.given and not trial.set_aside.is_like(self.given)
            if (not self._identity or trial.workload == self._identity.workload) and not is_outdated:
                return trial
        return None
