"""The real Safety-Gymnasium. It needs older libraries than saferl, so it runs in processes of a side environment."""

import weakref
from itertools import count, islice
from typing import Any

import numpy as np

from saferl.core.arrays import Array, Floats, Ints
from saferl.core.errors import SafeRLError, did_you_mean
from saferl.envs.point_goal.robots import EVENTS, Description
from saferl.remote.protocol import Message
from saferl.remote.side_environment import SideEnvironment
from saferl.remote.worker import Worker, module_command

ENVIRONMENT = SideEnvironment(
    "safety-gymnasium",
    "3.10",
    (
        "safety-gymnasium==1.0.0",
        "absl-py==2.5.1",
        "cloudpickle==3.1.3",
        "farama-notifications==0.0.6",
        "glfw==2.11.1",
        "gymnasium==0.28.1",
        "gymnasium-robotics==1.2.2",
        "imageio==2.38.0",
        "jax-jumpy==1.0.0",
        "jinja2==3.1.6",
        "markupsafe==3.0.4",
        "mujoco==2.3.3",
        "numpy==1.23.5",
        "pettingzoo==1.24.3",
        "pillow==12.3.0",
        "pygame==2.1.0",
        "pyopengl==4.0.0",
        "pyyaml==6.0.5",
        "typing-extensions==4.16.0",
        "xmltodict==1.0.6",
    ),
    "Set env.python to an interpreter that has safety-gymnasium, or use env.evaluate_on=twin.",
)


class Crew:
    """Worker processes, each started when it is first needed. Slot `i` is a copy of the task in worker `i % size`.

    A pickled copy has one worker of its own: it goes to one of several processes that already share the cores.
    """

    def __init__(self, task: str, python: str | None, size: int = 1) -> None:
        self._task, self._python, self._size = task, python, size
        self._workers: dict[int, Worker] = {}
        # Nothing else closes a pickled copy.
        weakref.finalize(self, _close, self._workers)
        self._taken: set[int] = set()
        self._description: Description | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Crew, (self._task, self._python), {"_description": self._description}

    def describe(self) -> Description:
        if self._description is None:
            (reply,) = self._start([0])
            # The locomotion tasks have no velocimeter, and report their speed with each step.
            events = EVENTS if "velocimeter" in reply["parts"] else (*EVENTS, "speed")
            self._description = Description(**reply, events=events)
        return self._description

    def take(self, number: int) -> Ints:
        slots = list(islice((slot for slot in count() if slot not in self._taken), number))
        self._taken.update(slots)
        return np.array(slots, np.int64)

    def give_back(self, slots: Ints) -> None:
        self._taken.difference_update(slots.tolist())

    def call(self, name: str, slots: Ints, rows: dict[str, Array], **shared: object) -> dict[str, Floats]:
        """Each worker gets its slots and their `rows`. The arrays of the replies are merged into the same order."""
        shares = {index: slots % self._size == index for index in np.unique(slots % self._size).tolist()}
        self._start([index for index in shares if index not in self._workers])
        try:
            for index, share in shares.items():
                own = {key: values[share] for key, values in rows.items()}
                self._workers[index].send(name, slots=slots[share], **own, **shared)
            replies = [self._workers[index].receive() for index in shares]
        except BaseException:
            # The others' unread replies would be taken for answers to the next call.
            self.close()
            raise
        order = np.argsort(np.concatenate([np.flatnonzero(share) for share in shares.values()]))
        return {key: np.concatenate([reply[key] for reply in replies])[order] for key in replies[0]}

    def close(self) -> None:
        _close(self._workers)

    def _start(self, indices: list[int]) -> list[Message]:
        for index in indices:
            command = module_command(self._python or ENVIRONMENT.interpreter(), "saferl.envs.point_goal.worker")
            self._workers[index] = Worker(command, "safety-gymnasium")
        replies = [self._workers[index].call("open", id=self._task) for index in indices]
        if replies and "ids" in replies[0]:
            self.close()
            raise SafeRLError(
                f"env.id: Safety-Gymnasium has no task '{self._task}' that runs without a screen. "
                f"{did_you_mean(self._task, replies[0]['ids'])}"
            )
        return replies


def _close(workers: dict[int, Worker]) -> None:
    while workers:
        workers.popitem()[1].close()


class RealRobots:
    def __init__(self, crew: Crew, number: int) -> None:
        self._crew, self._slots = crew, crew.take(number)

    def reset(self, lanes: Ints, seeds: Ints) -> Floats:
        self._crew.describe()
        return self._crew.call("reset", self._slots[lanes], {"seeds": seeds})["observations"]

    def step(self, lanes: Ints, actions: Array) -> tuple[Floats, Floats]:
        reply = self._crew.call("step", self._slots[lanes], {"actions": actions}, events=self._crew.describe().events)
        return reply["observations"], reply["events"]

    def close(self) -> None:
        self._crew.give_back(self._slots)
        self._slots = self._slots[:0]
