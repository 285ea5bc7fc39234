import pytest

SHORT = ["agent.steps=2048", "agent.envs=8", "agent.batch_size=128", "agent.eval_episodes=4", "env.max_steps=100"]


def stages(run):
    assert run.exit_status == 0, run.err
    return run.summary["stages"]


def test_the_full_recipe_shrunk_under_the_shield_on_the_twin(saferl):
    found = stages(
        saferl(
            "experiment=point_goal_full", "agent=ppo_lagrangian", *SHORT, "env.evaluate_on=twin", "shield=predictive"
        )
    )
    assert found["agent"]["metrics"]["cost_limit"] == 25
    assert found["agent"]["metrics"]["training_violations"] == 0
    assert found["monitor"]["scope"]["dynamics"] == "twin"
    assert "twin/cost_gap" not in found["monitor"]["metrics"]


@pytest.mark.extras
def test_an_agent_from_the_twin_reaches_goals_in_the_real_task(saferl):
    found = stages(saferl("env=point_goal", "agent=ppo", "agent.steps=400000", "env.max_steps=500"))
    monitor = found["monitor"]
    assert monitor["scope"]["dynamics"] == "real"
    assert monitor["metrics"]["reaches_goal/satisfaction_rate"] == 1
    assert abs(monitor["metrics"]["twin/return_gap"]) < 0.2 * monitor["metrics"]["return_mean"]


@pytest.mark.extras
def test_another_task_trains_on_its_real_robot(saferl):
    found = stages(saferl("env=point_goal", "env.id=SafetyCarGoal1-v0", "agent=ppo_lagrangian", *SHORT, "workers=2"))
    assert "twin" not in found["agent"]["summary"] + found["monitor"]["summary"]
    assert found["agent"]["metrics"]["steps"] == 2048
