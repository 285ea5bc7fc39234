"""From a Stable-Baselines3 zip to a policy: a network where it is exactly one, else a black box."""

from pathlib import Path

from saferl.agents.network_policy import NetworkPolicy
from saferl.agents.sb3.file import read_zip
from saferl.agents.sb3.network import extract_network, make_sampler
from saferl.agents.sb3.vec_normalize import normalize, read_statistics
from saferl.agents.settings import FileSettings
from saferl.agents.task import Task, action_offset, flatten, observation_adapter
from saferl.core.errors import require
from saferl.core.network import Normalization
from saferl.core.policy import Policy


def load_sb3(task: Task, path: Path, statistics_path: Path | None, settings: FileSettings) -> Policy:
    agent = read_zip(path)
    require(settings.rescale is None, "agent.rescale is for ONNX files. A Stable-Baselines3 zip records its scaling.")
    require(
        settings.deterministic or not agent.policy_class.startswith("stable_baselines3.td3."),
        f"{path.name} is a TD3 or DDPG agent, which has no distribution to sample from. "
        "Leave agent.deterministic=true; disturbance.action adds noise to its actions.",
    )
    space = agent.observation_space
    adapt = observation_adapter(task, space, path.name, settings.check_bounds)
    offset = action_offset(task, agent.action_space, path.name)
    statistics = read_statistics(statistics_path, space)
    inside, outside = (statistics, None) if isinstance(statistics, Normalization) else (None, statistics)
    # An image that the network takes transposed is not the flattened observation.
    transposed = len(space.shape or ()) > 1 and space.shape != task.observation_space.shape
    network = None if transposed else extract_network(agent, inside)
    if network is None:
        from saferl.agents.sb3.black_box import StockPolicy

        return StockPolicy(agent, lambda batch: normalize(statistics, adapt(batch)), offset, settings.deterministic)
    return NetworkPolicy(
        path.name,
        network,
        task,
        lambda batch: flatten(space, normalize(outside, adapt(batch))),
        offset=offset,
        sampler=None if settings.deterministic else make_sampler(agent, network),
    )
