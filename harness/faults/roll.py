"""Rolls the workload in made_up.py through random changes, and knows what each of its pods must print."""

import random
import shutil
from collections import Counter
from typing import NamedTuple

from harness.workloads import made_up

_CHOICES = {
    "release": (1, 2, 3),
    "code": (0, 1, 2),
    "by": (5, 7),
    "scale": (1, 2),
    "gpus": (0, 1),
    "tag": ("latest", "v1"),
    "repository": ("acme", "mirror/acme"),
    "replicas": (1, 2),
    "node": (0, 1),
}


class Step(NamedTuple):
    """The first five fields change the result. A tag is pushed again whenever it is to hold another release."""

    release: int
    code: int
    by: int
    scale: int
    gpus: int
    tag: str
    repository: str
    replicas: int
    node: int

    @property
    def container(self):
        return {
            "command": ["python3", "/code/made_up.py", "--triton"],
            "args": [f"--by={self.by}"],
            "env": [
                {"name": "SCALE", "value": str(self.scale)},
                {"name": "GPUS", "valueFrom": {"fieldRef": {"fieldPath": "metadata.annotations['gpus']"}}},
            ],
            "resources": {"limits": {"example.com/gpu": str(self.gpus + 1)}},
        }


class Roll:
    def __init__(self, seed, code):
        """`code` is the directory that the pods mount at /code."""
        self._dice, self._code, self._seen = random.Random(seed), code, []
        self.tally = Counter()
        code.mkdir()
        shutil.copy(made_up.__file__, code)

    def steps(self, count):
        step = Step(**{name: choices[0] for name, choices in _CHOICES.items()})
        for _ in range(count + 1):
            (self._code / "settings.py").write_text(f"CODE = {step.code}\n")
            yield step
            self._seen.append(step)
            self.tally[change := self._dice.choice([*_CHOICES, "rollback", "rollback"])] += 1
            if change == "rollback":
                step = self._dice.choice(self._seen)
            else:
                others = [each for each in _CHOICES[change] if each != getattr(step, change)]
                step = step._replace(**{change: self._dice.choice(others)})

    def check(self, step, output):
        """A pod prints what it would print cold, and is warm if a pod like it has run before."""
        value = list(step[:5])
        assert output["results"] == {"kernel": 100 * step.release + step.code, "graph": value, "snapshot": value}, step
        expected = {"kernel"} if any(each[:2] == step[:2] for each in self._seen) else set()
        expected |= {"graph", "snapshot"} if any(each[:5] == step[:5] for each in self._seen) else set()
        assert expected <= set(output["hits"]), (step, output)
        self.tally["warm pods" if "graph" in expected else "new pods"] += 1

    def entries_after(self, step):
        steps = [*self._seen, step]
        return len({each[:2] for each in steps}) + 2 * len({each[:5] for each in steps})
