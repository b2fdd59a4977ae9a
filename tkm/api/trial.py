"""Cold trials, which find out whether a cache is why a workload fails."""

from typing import Literal

from tkm.kube import Model

FAILURES_BEFORE_TRIAL = 2
SECONDS_BETWEEN_TRIALS = 3600
"""After a trial has failed, the workload gets no other for this long."""


class Given(Model):
    """What a container got from its cache."""

    digest: str | None = None
    """The digest of the cache image, if the container got one."""
    entries: int = 0
    """The number of learned entries."""
    learned_until: float = 0
    """When the newest of them was learned, in seconds since 1970."""
    teachers: tuple[str, ...] = ()
    """Some of the pods that taught them."""

    def is_like(self, other: "Given | None") -> bool:
        return other is not None and (self.digest, self.learned_until) == (other.digest, other.learned_until)

    def __str__(self) -> str:
        learned = f"{self.entries} learned entries from {', '.join(self.teachers) or 'unknown pods'}"
        return " and ".join(filter(None, (self.digest and f"the image {self.digest}", learned if self.entries else "")))


class Trial(Model):
    """One workload that failed twice in a row with the cache, and what came of starting it cold."""

    subject: str
    """A hash of the container's spec, and of whether it teaches."""
    workload: str
    """A hash of all that decides what the container compiles."""
    state: Literal["Suspected", "Healed", "Bypassed", "Cleared"]
    """Suspected until a cold start has ended or run well. Healed if it ran well, and what it compiled has replaced the
    learned entries. Bypassed if it ran well but can replace nothing, so the workload keeps starting cold. Cleared if it
    failed too, so the cache was not the cause.
    """
    since: float
    """When the trial reached that state, in seconds since 1970."""
    pod: str
    """The pod whose failure or cold start led to that state."""
    set_aside: Given
    """What the workload started without."""
    must_last: float = 0
    """If the containers failed after they had run well, the seconds that a cold one must last before it has passed."""

    def __str__(self) -> str:
        return {
            "Suspected": f"{self.pod} failed repeatedly with {self.set_aside}, so its workload gets a cold trial",
            "Healed": f"{self.pod} ran well without {self.set_aside}, and what it compiled has replaced them",
            "Bypassed": f"{self.pod} runs well only without {self.set_aside}, so its workload starts cold: "
            "push a good image, or withdraw the entries with learn.deny or learn.epoch",
            "Cleared": f"{self.pod} also failed without {self.set_aside}, so the cache was not the cause",
        }[self.state]
