"""The `Network` of a Stable-Baselines3 agent, where the agent is exactly a multilayer perceptron."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from gymnasium import spaces

from saferl.agents.network_policy import Sampler, epsilon_sampler, gaussian_sampler, softmax_sampler
from saferl.agents.sb3.file import SavedAgent
from saferl.agents.sb3.inert import reference
from saferl.agents.task import is_image, parts
from saferl.core.arrays import Array
from saferl.core.network import Activation, BoxHead, Layer, Network, Normalization


@dataclass(frozen=True)
class _Layout:
    #: The modules that lead from the features to the action, in order. Old versions have a `shared_net`.
    modules: tuple[str, ...]
    activation: Activation = Activation.RELU
    squash: bool = False


_ACTOR_CRITIC = _Layout(("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net"), Activation.TANH)
_DQN = _Layout(("q_net.q_net",))
_SAC = _Layout(("actor.latent_pi", "actor.mu"), squash=True)
_TD3 = _Layout(("actor.mu",), squash=True)
_LAYOUTS = {
    f"{module}.policies.{name}": layout
    for module, layout, names in (
        ("stable_baselines3.common", _ACTOR_CRITIC, ("ActorCriticPolicy", "MultiInputActorCriticPolicy")),
        ("stable_baselines3.dqn", _DQN, ("DQNPolicy", "MultiInputPolicy")),
        ("stable_baselines3.sac", _SAC, ("SACPolicy", "MultiInputPolicy")),
        ("stable_baselines3.td3", _TD3, ("TD3Policy", "MultiInputPolicy")),
        ("sb3_contrib.tqc", _SAC, ("TQCPolicy", "MultiInputPolicy")),
        ("sb3_contrib.common.maskable", _ACTOR_CRITIC, ("MaskableActorCriticPolicy",)),
    )
    for name in names
}
_ACTIVATIONS = {
    "torch.nn.modules.activation.ReLU": Activation.RELU,
    "torch.nn.modules.activation.Tanh": Activation.TANH,
    "torch.nn.modules.activation.Sigmoid": Activation.SIGMOID,
}
_FLAT_EXTRACTORS = {f"stable_baselines3.common.torch_layers.{name}Extractor" for name in ("Flatten", "Combined")}
# Each is either read below or has no effect on the action. Any other argument might have one.
_KNOWN_ARGUMENTS = {
    "activation_fn", "clip_mean", "features_extractor_class", "features_extractor_kwargs", "full_std", "log_std_init",
    "n_critics", "n_quantiles", "net_arch", "normalize_images", "optimizer_class", "optimizer_kwargs", "ortho_init",
    "share_features_extractor", "squash_output", "use_expln", "use_sde",
}  # fmt: skip
# Stable-Baselines3's constants.
_CLIP_MEAN = 2.0
_LOG_STD_RANGE = (-20, 2)
_SDE_EPSILON = 1e-6


def extract_network(agent: SavedAgent, normalization: Normalization | None) -> Network | None:
    """None unless every part of the agent is known to be a part of the network."""
    layout, arguments = _LAYOUTS.get(agent.policy_class), agent.arguments
    if layout is None or not _is_plain(agent):
        return None
    activation: Activation | None = layout.activation
    if "activation_fn" in arguments:
        activation = _ACTIVATIONS.get(reference(arguments["activation_fn"]) or "")
    found = [_linear_layers(agent, module) for module in layout.modules]
    if activation is None or any(layers is None for layers in found) or not found[-1]:
        return None
    *hidden, last = (layer for layers in found for layer in layers or ())
    head = None
    if isinstance(space := agent.action_space, spaces.Box):
        limited = layout is _SAC and "actor.mu.0.weight" in agent.weights
        head = BoxHead(
            space.low.ravel().astype(np.float64),
            space.high.ravel().astype(np.float64),
            squash=layout.squash or bool(arguments.get("squash_output")),
            limit=float(np.float32(arguments.get("clip_mean", _CLIP_MEAN))) if limited else np.inf,
        )
    network = Network((*(replace(layer, activation=activation) for layer in hidden), last), normalization, head)
    sizes = spaces.flatdim(agent.observation_space), spaces.flatdim(agent.action_space)
    return network if (network.input_size, network.output_size) == sizes else None


def make_sampler(agent: SavedAgent, network: Network) -> Sampler:
    """Draws from the distribution that the agent explored with."""
    if network.head is not None:
        return gaussian_sampler(network, _deviation(agent, network))
    if agent.exploration_rate is not None:
        return epsilon_sampler(network, agent.exploration_rate)
    return softmax_sampler(network)


def _is_plain(agent: SavedAgent) -> bool:
    arguments = agent.arguments
    extractor = "features_extractor_class"
    return (
        arguments.keys() <= _KNOWN_ARGUMENTS
        and (extractor not in arguments or reference(arguments[extractor]) in _FLAT_EXTRACTORS)
        and not any("features_extractor" in name for name in agent.weights)
        and all(weight.dtype == np.float32 for weight in agent.weights.values())
        and not any(is_image(part) for part in parts(agent.observation_space))
        and isinstance(agent.action_space, spaces.Box | spaces.Discrete)
        # Without gSDE, old versions scale such an action but do not squash it.
        and (agent.use_sde or not arguments.get("squash_output"))
    )


def _linear_layers(agent: SavedAgent, module: str) -> list[Layer] | None:
    """None unless the module is one linear layer, or alternates linear layers with something that has no weights."""
    names = {name for name in agent.weights if name.startswith(f"{module}.")}
    places = [module] if f"{module}.weight" in names else [f"{module}.{2 * i}" for i in range(len(names) // 2)]
    if names != {f"{place}.{part}" for place in places for part in ("weight", "bias")}:
        return None
    return [Layer(agent.weights[f"{place}.weight"], agent.weights[f"{place}.bias"]) for place in places]


def _deviation(agent: SavedAgent, network: Network) -> Callable[[Array], Array]:
    """The noise's standard deviation, as a function of the network's inputs."""
    hidden, weights = network.layers[:-1], agent.weights
    if "actor.log_std.weight" in weights:
        last = Layer(weights["actor.log_std.weight"], weights["actor.log_std.bias"])
        logarithm = Network((*hidden, last), network.normalization)
        return lambda inputs: np.exp(np.clip(logarithm.outputs(inputs), *_LOG_STD_RANGE))
    log_std = weights["log_std" if "log_std" in weights else "actor.log_std"].astype(np.float64)
    scale = np.exp(log_std)
    if not agent.use_sde:
        return lambda inputs: scale
    # gSDE multiplies the last hidden layer by a normal matrix. That is drawn anew here at each step.
    if agent.arguments.get("use_expln"):
        scale = np.where(log_std > 0, np.log1p(np.maximum(log_std, 0) + _SDE_EPSILON) + 1, scale)
    identity = Layer(np.eye(network.input_size, dtype=np.float32), np.zeros(network.input_size, np.float32))
    features = Network(hidden or (identity,), network.normalization)
    variance = Network((Layer(scale.T**2, np.full(scale.shape[1], _SDE_EPSILON, np.float32)),))
    return lambda inputs: np.sqrt(variance.outputs(features.outputs(inputs) ** 2))
