"""Monte Carlo tree search with progressive widening. An edge is what is drawn for the start, or for one step.

Episodes go down the tree in batches. Each counts as a visit at once, so that a batch spreads as single ones would.
"""

import heapq
import math
from collections.abc import Iterator

import numpy as np

from saferl.core.arrays import Floats
from saferl.rollout.script import Scripts
from saferl.stress.search import Search
from saferl.stress.settings import MctsSettings

_SMALLEST_BATCH = 32
# A batch is this share of the episodes so far: later ones change the tree less.
_BATCH_SHARE = 0.03


class _Node:
    """Its `best` episode also holds the choices that lead to it. Its value is that episode's score."""

    __slots__ = ("best", "children", "final", "parent", "position", "value", "visits")

    def __init__(self, parent: "_Node | None", position: int) -> None:
        self.parent, self.position = parent, position
        self.children: list[_Node] = []
        self.visits = 0
        self.value = -math.inf
        self.best: tuple[Scripts, int] | None = None
        #: The episode has ended here, so there is nothing to expand.
        self.final = False


def mcts(search: Search, settings: MctsSettings) -> None:
    problem = search.problem
    root = _Node(None, -1 if problem.seeded_start or problem.layout.start_size else 0)
    while search.left:
        scripts = search.sample(max(_SMALLEST_BATCH, int(search.episodes * _BATCH_SHARE)))
        leaves = list(_descend(root, len(scripts), settings))
        _follow(search, scripts, leaves, settings.reuse)
        episodes = search.run(scripts)
        _back_up(leaves, scripts, search.reward.of(episodes).sum(axis=1), episodes.steps.tolist())


def _descend(root: _Node, count: int, settings: MctsSettings) -> Iterator[_Node]:
    """`count` new leaves."""
    stack = [(root, count)]
    while stack:
        node, count = stack.pop()
        node.visits += count
        open_children = [child for child in node.children if not child.final]
        room = int(settings.k * node.visits**settings.alpha) - len(node.children)
        new = min(max(room, 0), count) if open_children else count
        stack += _allot(open_children, count - new, settings.c * math.sqrt(math.log(node.visits)))
        for _ in range(new):
            leaf = _Node(node, node.position + 1)
            leaf.visits = 1
            node.children.append(leaf)
            yield leaf


def _allot(children: list[_Node], count: int, exploration: float) -> list[tuple[_Node, int]]:
    """Each visit goes to the child with the highest upper confidence bound."""
    if not count:
        return []
    bounds = [(-child.value - exploration / math.sqrt(child.visits), at, 0) for at, child in enumerate(children)]
    heapq.heapify(bounds)
    for _ in range(count):
        _, at, extra = bounds[0]
        bound = children[at].value + exploration / math.sqrt(children[at].visits + extra + 1)
        heapq.heapreplace(bounds, (-bound, at, extra + 1))
    return [(children[at], extra) for _, at, extra in bounds if extra]


def _follow(search: Search, scripts: Scripts, leaves: list[_Node], reuse: float) -> None:
    """Makes random scripts follow the tree up to their leaves, and in part the best known way on from there."""
    layout = search.problem.layout
    guides = scripts[np.arange(len(scripts))]
    for row, leaf in enumerate(leaves):
        if leaf.parent and leaf.parent.best:
            source, place = leaf.parent.best
            guides.normals[row], guides.seeds[row] = source.normals[place], source.seeds[place]
    positions, depths = np.arange(scripts.horizon + 1), np.array([[leaf.position] for leaf in leaves])
    copied = (positions < depths) | ((positions > depths) & (search.generator.random(scripts.seeds.shape) < reuse))
    columns = np.repeat(positions, [layout.start_size, *[layout.step_size] * scripts.horizon])
    np.copyto(scripts.seeds, guides.seeds, where=copied)
    np.copyto(scripts.normals, guides.normals, where=copied[:, columns])


def _back_up(leaves: list[_Node], scripts: Scripts, scores: Floats, steps: list[int]) -> None:
    """By the maximum and not the mean: a script always gives the same episode, and only the best one is wanted."""
    for row, (leaf, score) in enumerate(zip(leaves, scores.tolist(), strict=True)):
        leaf.final = steps[row] <= leaf.position
        node: _Node | None = leaf
        while node and score > node.value:
            node.value, node.best = score, (scripts, row)
            node = node.parent
