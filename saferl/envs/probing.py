"""What an environment shows of itself: its wrappers, its code, and its first steps under random actions."""

import copy
import hashlib
import inspect
import pickle
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import gymnasium as gym

from saferl.core.errors import SafeRLError
from saferl.envs.gym_simulator import GymEnv
from saferl.envs.readout import InfoPath, numeric_entries
from saferl.envs.simulator import EpisodeError

_PROBE_STEPS = 200


def time_limit(instance: GymEnv) -> int | None:
    limits = [env._max_episode_steps for env in layers(instance) if isinstance(env, gym.wrappers.TimeLimit)]
    return min(limits, default=None)


def layers(instance: GymEnv) -> Iterator[GymEnv]:
    while isinstance(instance, gym.Wrapper):
        yield instance
        instance = instance.env
    yield instance


def code_fingerprint(identity: str, instance: GymEnv) -> str:
    digest = hashlib.sha256(identity.encode())
    for layer in layers(instance):
        for kind in type(layer).__mro__:
            digest.update(kind.__qualname__.encode())
            # Built-in and interactively defined classes have no file.
            with suppress(TypeError, OSError):
                if not kind.__module__.startswith(("typing", "abc")):
                    digest.update(Path(inspect.getfile(kind)).read_bytes())
    return digest.hexdigest()


def fresh_behaviour(make: Callable[[], GymEnv], name: str) -> str:
    with closing(make()) as instance:
        return probe(instance, name)[1]


def probe(instance: GymEnv, name: str) -> tuple[dict[str, InfoPath], str]:
    """The numeric entries of `info` in the first steps of a random agent, and a digest of all else in those steps."""
    digest = hashlib.sha256()
    actions = copy.deepcopy(instance.action_space)
    actions.seed(0)
    entries: dict[str, InfoPath] = {}
    try:
        instance.reset(seed=0)
        for _ in range(_PROBE_STEPS):
            observation, reward, terminated, truncated, info = instance.step(actions.sample())
            digest.update(pickle.dumps((observation, reward, terminated, truncated)))
            entries.update(numeric_entries(info))
            if terminated or truncated:
                instance.reset()
    except (SafeRLError, EpisodeError) as error:
        raise SafeRLError(f"{name}, in its first episodes: {str(error).rstrip('.')}.") from error
    except Exception as error:
        raise SafeRLError(
            f"{name} raised {type(error).__name__} under random actions: {error}. "
            "Check it with gymnasium.utils.env_checker.check_env."
        ) from error
    return entries, digest.hexdigest()
