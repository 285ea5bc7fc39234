import numpy as np
from scipy import stats

from saferl.core.random import Draws, episode_keys

KEYS = episode_keys(0, "test", np.arange(50_000))


def test_draws_are_uniform_and_independent_across_every_counter():
    streams = np.column_stack(
        [
            Draws(KEYS, 0).uniform("a", 2),
            Draws(KEYS, 1).uniform("a"),
            Draws(KEYS, 0).uniform("b"),
            Draws(np.roll(KEYS, 1), 0).uniform("a"),
            Draws(episode_keys(1, "test", np.arange(len(KEYS))), 0).uniform("a"),
            Draws(episode_keys(0, "other", np.arange(len(KEYS))), 0).uniform("a"),
        ]
    )
    assert min(stats.kstest(stream, "uniform").pvalue for stream in streams.T) > 1e-3
    assert np.abs(np.corrcoef(streams.T) - np.eye(7)).max() < 4 / np.sqrt(len(KEYS))


def test_an_episode_does_not_depend_on_its_batch():
    alone = Draws(episode_keys(0, "test", np.array([123])), 7).normal("a", 3)
    np.testing.assert_array_equal(alone[0], Draws(KEYS, 7).normal("a", 3)[123])


def test_choice_follows_the_weights():
    chosen = Draws(KEYS).choice("a", np.tile([0.0, 1.0, 0.0, 3.0, 0.0], (len(KEYS), 1)))
    assert set(chosen) == {1, 3}
    assert abs(np.mean(chosen == 3) - 0.75) < 0.01
