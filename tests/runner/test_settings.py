"""From what a user types to an `Experiment`, through the real configuration."""

import re
from dataclasses import fields

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st

from saferl.agents.settings import DqnSettings
from saferl.core.errors import SafeRLError
from saferl.envs.classic import cartpole, mountaincar, pendulum
from saferl.envs.settings import WrapperSettings
from saferl.rollout.settings import Disturbance
from saferl.runner.config.composition import compose
from saferl.runner.config.overrides import normalise
from saferl.runner.options import CONF, OPTIONS, shipped_options
from saferl.verify.settings import SmtSettings


@pytest.mark.parametrize(("group", "name"), [(g, n) for g, names in OPTIONS.items() for n in names if g != n])
def test_each_option_has_a_file_that_names_its_keys(group, name):
    text = (CONF / group / f"{name}.yaml").read_text()
    assert f"/schema/{group}/{name}" in text
    assert [field.name for field in fields(OPTIONS[group][name].settings) if field.name not in text] == []


def test_defaults_come_from_the_dataclasses():
    experiment = compose(["env=gym", "env.id=Acrobot-v1", "agent=dqn", "verifier=smt"])
    assert experiment.choices["agent"].settings == DqnSettings()
    assert experiment.choices["verifier"].settings == SmtSettings()
    assert experiment.disturbance == Disturbance()
    assert not experiment.has_requirement


@pytest.mark.parametrize(
    ("env", "agent", "params"),
    [
        ("cartpole", "dqn", {"x_max": cartpole.X_LIMIT, "theta_max": cartpole.THETA_LIMIT}),
        ("mountaincar", "heuristic", {"wall": mountaincar.WALL, "goal": mountaincar.GOAL}),
        ("pendulum", "heuristic", {"speed_max": pendulum.MAX_SPEED, "tilt": 0.3}),
    ],
)
def test_an_environment_brings_its_agent_and_its_exact_limits(env, agent, params):
    experiment = compose([f"env={env}"])
    assert list(experiment.choices) == ["env", "agent", "monitor"]
    assert experiment.choices["agent"].kind == agent
    assert experiment.spec.params == params


@pytest.mark.parametrize("file", sorted(CONF.glob("tuning/*.yaml")), ids=lambda file: file.stem)
def test_tuning_reaches_the_agent_and_yields_to_the_command_line(file):
    env = next(name for name in OPTIONS["env"] if file.stem.startswith(f"{name}_"))
    agent = file.stem.removeprefix(f"{env}_")
    chosen = [f"env={env}", f"agent={agent}", *["env.id=Acrobot-v1"] * (env == "gym")]
    assert compose(chosen).choices["agent"].settings != OPTIONS["agent"][agent].settings()
    assert compose([*chosen, "agent.deterministic=false"]).choices["agent"].settings.deterministic is False


def test_all_disturbances_are_the_other_sets_together():
    def changed(name):
        disturbance = compose([f"disturbance={name}"]).disturbance
        return {key: value for key, value in vars(disturbance).items() if value != getattr(Disturbance(), key)}

    parts = [changed(name) for name in ("wide_start", "sensor", "actuator", "push")]
    assert all(parts)
    assert changed("all") == {key: value for part in parts for key, value in part.items()}
    assert "all" in shipped_options()["disturbance"]


def test_free_form_keys_need_no_plus():
    experiment = compose(
        [
            "env=gym", "env.id=FrozenLake-v1", "env.kwargs.is_slippery=false", "+env.kwargs.map_name=8x8",
            "env.wrappers=[a.B,{target:c.D,kwargs:{n:2}}]", "spec.formula=G(obs < top)", "spec.params.top=5",
            "+spec.extra.wins=F(reward > 0)", "disturbance.push.x=0.1", "disturbance.observation=[0.1,0.2]",
            "disturbance.action={action:0.5}", "disturbance.start.x=[0,1]", "+verifier=smt", "verifier.center=[0,1]",
        ]
    )  # fmt: skip
    assert experiment.choices["env"].settings.kwargs == {"is_slippery": False, "map_name": "8x8"}
    assert experiment.choices["env"].settings.wrappers == ("a.B", WrapperSettings("c.D", {"n": 2}))
    assert experiment.choices["verifier"].settings.center == (0.0, 1.0)
    assert (experiment.spec.params, experiment.spec.extra) == ({"top": 5.0}, {"wins": "F(reward > 0)"})
    assert experiment.disturbance == Disturbance(1.0, {"x": (0, 1)}, (0.1, 0.2), {"action": 0.5}, {"x": 0.1})


@pytest.mark.parametrize("quote", ["", '"', "'"])
def test_a_formula_works_with_one_level_of_quotes_or_two(quote):
    formula = "G[0,10](!(max(x, theta) >= 1) -> x != 2)"
    assert compose([f"spec.formula={quote}{formula}{quote}"]).spec.formula == formula


@settings(max_examples=60)
@given(st.text("ab\\'\"(),= <!", max_size=8))
def test_any_unquoted_formula_reaches_hydra_unchanged(rest):
    override = normalise(f"spec.formula=G{rest}", lambda key: False, sweep=False)
    assert OverridesParser.create().parse_overrides([override])[0].value() == f"G{rest}"


def test_a_path_may_hold_what_hydras_grammar_forbids():
    path = "größe (1)/lr=3.zip"
    assert compose(["agent=file", f"agent.path={path}"]).choices["agent"].settings.path == path


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("env=cartpol", "env has no option 'cartpol'. Did you mean 'cartpole'?"),
        ("verifer=smt", "There is no key verifer. Did you mean 'verifier'?"),
        ("verifier=smt verifier.horizn=3", "There is no key verifier.horizn. Did you mean 'horizon'?"),
        ("tracking.url=x", "There is no key tracking.url. Did you mean 'uri'?"),
        ("agent.path=a.zip", "agent=dqn has no key agent.path. It belongs to: agent=file."),
        ("verifier.horizon=3", "It belongs to: verifier=sampling, verifier=smt"),
        ("spec.params.thetamax=0.1", "appears in no formula, so it would change nothing. Did you mean 'theta_max'?"),
        ("env=gym", "env.id is required"),
        ("agent=file", "agent.path is required"),
        ("seed=many", "seed cannot be 'many'. Expected: a valid integer."),
        ("seed=-1", "seed must be from 0"),
        ("fail_on=always", "Expected: 'none', 'violated' or 'unknown'."),
        ("env=gym env.id=A-v0 fail_on=violated", "needs a requirement"),
        ("verifier=smt verifier.radius=[0.1,wide]", "verifier.radius.1 cannot be 'wide'"),
        ("env=gym env.id=A-v0 env.wrappers=[{target:a,kw:1}]", "There is no key env.wrappers.0.kw"),
        ("monitor=5", "monitor holds keys"),
        ("monitor.episodes=0", "monitor.episodes must be at least 1"),
        ("seed=1,2", "--multirun"),
        ("seed=${nowhere}", "seed: Interpolation key 'nowhere' not found"),
        ("agent=file agent.path=\udce9.zip", "is not UTF-8"),
        ("cartpole", "Write KEY=VALUE"),
        ("verifier=smt verifier.center=[0,1", "Close every quote and bracket"),
        ("verifier=smt verifier.center=" + "[" * 500, "nested more than 20 deep"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_bad_settings_get_one_plain_message(arguments, message):
    with pytest.raises(SafeRLError, match=re.escape(message)):
        compose(arguments.split())


def user_folder(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text, encoding="utf-8", errors="surrogateescape")
    return [tmp_path]


def test_a_users_option_builds_on_a_shipped_one(tmp_path):
    text = '\ufeffdefaults: [cartpole, _self_]\r\n\r\nformula: "! F(x > x_max)"\r\n'
    spec = compose(["spec=mine"], config_dirs=user_folder(tmp_path, "spec/mine.yaml", text)).spec
    assert (spec.formula, spec.params["x_max"]) == ("! F(x > x_max)", 2.4)


@pytest.mark.parametrize(
    "top", ["", "# @package _global_", *(f"{one}# @package _global_" for one in ("\ufeff", "---\n", "# @author A B\n"))]
)
def test_an_experiment_is_global_however_its_file_begins(tmp_path, top):
    user_folder(tmp_path, "unrelated.yaml", "formula: ! bad")
    folders = user_folder(tmp_path, "experiment/mine.yaml", f"{top}\nseed: 3")
    assert compose(["experiment=mine"], config_dirs=folders).run.seed == 3


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("spec/cartpole.yaml", "formula: G(x < 1)", "Hydra would ignore it"),
        ("spec/mine.yaml", "\nformula: ! F(x > 1)", 'line 2: YAML drops an unquoted "!"'),
        ("spec/mine.yaml", "formula: !terminated", "Put any formula in it in quotes"),
        ("spec/mine.yaml", "formula: G(x < 1)\nparams: {x_max: 010}", "line 2: YAML takes a leading zero"),
        ("spec/mine.yaml", "formula: G(x < 1) # \udce9", "mine.yaml is not UTF-8"),
        ("spec/mine.yaml", "formula: &a [*a]", "with its aliases written out"),
        ("spec/mine.yaml", "# @package _global_\nspec.formula: G(x < 1)", "each part of a dotted key"),
        ("spec/mine.yaml", "\n", "mine.yaml is empty"),
        ("spec/mine.yml", "formula: G(x < 1)", "only files that end in .yaml"),
    ],
)
def test_files_that_would_be_misread_are_refused(tmp_path, name, text, message):
    with pytest.raises(SafeRLError, match=re.escape(message)):
        compose(["spec=mine"], config_dirs=user_folder(tmp_path, name, text))


def test_a_path_in_a_file_may_begin_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    folders = user_folder(tmp_path, "experiment/mine.yaml", "cache: ~/agents\nspec: {formula: ~terminated}")
    experiment = compose(["experiment=mine"], config_dirs=folders)
    assert (experiment.run.cache, experiment.spec.formula) == ("/home/me/agents", "~terminated")


def test_a_file_that_names_an_option_like_a_key_is_told_how_to_choose_it(tmp_path):
    with pytest.raises(SafeRLError, match=re.escape("defaults: [override /smc: test]")):
        compose(["experiment=mine"], config_dirs=user_folder(tmp_path, "experiment/mine.yaml", "smc: test"))


def test_an_environment_may_come_without_an_agent(tmp_path):
    text = "# @package _global_\ndefaults: [/schema/env/gym, _self_, override /spec: gym]\nenv: {id: A-v0}"
    assert list(compose(["env=mine"], config_dirs=user_folder(tmp_path, "env/mine.yaml", text)).choices) == [
        "env",
        "monitor",
    ]
