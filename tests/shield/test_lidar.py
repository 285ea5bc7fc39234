import numpy as np
import pytest

from benchmarks.point_goal import to_goal
from saferl.core.errors import SafeRLError
from saferl.core.policy import Policy
from saferl.envs.factory import make_environment
from saferl.envs.point_goal.settings import PointGoalSettings
from saferl.envs.point_goal.twin import Twin
from saferl.rollout.engine import rollout
from saferl.rollout.loop import Loop
from saferl.rollout.settings import Disturbance
from saferl.shield.lidar import locate_hazards, make_lidar_shield
from saferl.shield.settings import PredictiveSettings
from saferl.spec.spec import make_spec


class Heedless(Policy):
    name = "heedless"

    def act(self, observations, memory, draws):
        return to_goal(observations), None


@pytest.fixture(scope="module")
def twin():
    return make_environment(PointGoalSettings(evaluate_on="twin"))


def shield_for(env, formula="G(cost <= 0)", **keys):
    return make_lidar_shield(env, make_spec(formula, env.signals), PredictiveSettings(**keys), Disturbance())[0]


def test_the_nearest_hazard_lies_inside_a_located_disc():
    lanes, robots, discs = np.arange(500), Twin(500), np.empty((16, 3))
    lidars, radii = robots.reset(lanes, lanes)[:, 28:44].copy(), []
    for lidar, layout, heading in zip(lidars, robots.layouts, robots.motions[:, 0], strict=True):
        hazards = (layout[2:10] - layout[0]) @ [1, 1j] * np.exp(-1j * heading)
        found = discs[: locate_hazards(lidar, discs)]
        slack = found[:, 2] - 0.2 - np.abs(found[:, :2] @ [1, 1j] - hazards[np.abs(hazards).argmin()])
        assert slack.max() > -1e-9
        radii.append(found[slack.argmax(), 2])
    assert np.isclose(radii, 0.2).mean() > 0.1, "a hazard whose echoes both show is located exactly"


def test_it_keeps_a_heedless_agent_out_of_hazards_and_lets_it_reach_goals(twin):
    bare, shielded = (
        rollout(Loop(twin, Heedless(), shield=shield), 48, signals=["cost", "goal_reached"], workers=1)
        for shield in (None, shield_for(twin))
    )
    assert bare.total("cost").mean() > 30
    assert shielded.total("cost").mean() < 1
    assert shielded.total("goal_reached").mean() > 0.4 * bare.total("goal_reached").mean()


def test_it_leaves_an_action_alone_where_no_hazard_is_near(twin):
    actions = np.random.default_rng(0).uniform(-1, 1, (50, 2)).astype(np.float32)
    np.testing.assert_array_equal(shield_for(twin).correct(None, np.zeros((60, 50)), actions), actions)


def test_refusals(twin):
    with pytest.raises(SafeRLError, match="only keeps the robot out of hazards"):
        shield_for(twin, "G(speed < 1)")
    with pytest.raises(SafeRLError, match="manoeuvres of its own"):
        shield_for(twin, backup="agent.zip")
