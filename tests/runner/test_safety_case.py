"""`experiment=safety_case`, and how results are weighed against each other."""

from dataclasses import replace

import pytest

from saferl.core.counterexample import Counterexample
from saferl.core.result import Result, Scope, Verdict
from saferl.core.traces import Traces
from saferl.runner.options import OPTIONS
from saferl.runner.output.evidence import contradiction, weigh
from saferl.runner.output.record import RunRecord, StageRecord

BOX = Scope("the start box (x in [0, 1])", "10 steps", dynamics="real, through its model")
EPISODES = Scope("the start distribution", "whole episodes of at most 50 steps")
PROOF = Result("It holds.", Verdict.PROVED, BOX, assumptions=["The model is right."])


def failure(step, scope=EPISODES):
    trace = Traces.from_episodes([{"x": [0.0] * (step + 1)}])
    found = Counterexample("G(x < 0)", step, 1, None, trace)
    return Result("It fails.", Verdict.VIOLATED, scope, counterexamples=[found])


def stages(**results):
    return {name.replace("_", "/"): StageRecord(result, 0) for name, result in results.items()}


@pytest.mark.parametrize(
    ("proof", "found", "contradicts"),
    [
        (BOX, failure(10), True),
        (BOX, failure(11), False),
        (BOX, failure(3, replace(EPISODES, disturbances="push")), False),
        (BOX, failure(3, replace(EPISODES, dynamics="twin")), False),
        (replace(BOX, shield="game"), failure(3), False),
        (replace(BOX, region="the chosen box (x in [0, 1])"), failure(3), False),
        (replace(BOX, horizon="all time"), failure(49), True),
        (replace(BOX, horizon="all time"), failure(50), False),
        (EPISODES, failure(50), True),
    ],
)
def test_only_a_failure_inside_a_proofs_scope_contradicts_it(proof, found, contradicts):
    assert bool(contradiction(stages(verifier=replace(PROOF, scope=proof), stress=found))) == contradicts
    assert contradiction(stages(verifier=replace(PROOF, scope=proof), repair=found)) is None


def test_the_strongest_evidence_leads():
    for_ever = replace(PROOF, scope=replace(BOX, horizon="all time"))
    clean = Result("", Verdict.UNKNOWN, metrics={"satisfaction_rate": 1})
    answer = weigh(stages(monitor=clean, verifier_smt=PROOF, verifier_reach=for_ever))
    assert (answer.in_favour, answer.against, answer.headline[:3]) == ("verifier/reach", None, "Yes")
    answer = weigh(stages(monitor=failure(20), verifier=PROOF))
    assert (answer.in_favour, answer.against, answer.headline[:3]) == ("verifier", "monitor", "No:")
    assert weigh(stages(monitor=clean, verifier=Result("", Verdict.HOLDS_ON_FIT))).headline.startswith("Not known")


@pytest.mark.parametrize(
    ("verdict", "lower", "real"),
    [(None, 0.1, "No:"), (Verdict.REJECTED, 0.1, "No:"), (Verdict.ACCEPTED, 0, "Probably")],
)
def test_statistics_of_the_twin_do_not_answer_for_the_real_task(verdict, lower, real):
    for dynamics, opening in (("real", real), ("twin", "Not known")):
        found = Result("", verdict, replace(EPISODES, dynamics=dynamics), {"lower": lower})
        assert weigh(stages(smc=found)).headline.startswith(opening)


@pytest.mark.parametrize(
    ("fail_on", "dynamics", "failure"),
    [
        ("unknown", "real", None),
        ("unknown", "twin", "fail_on=unknown: smc is accepted only on the twin."),
        ("violated", "twin", None),
    ],
)
def test_a_test_that_only_the_twin_passed_does_not_pass_the_run(fail_on, dynamics, failure, tmp_path):
    passed = stages(smc=Result("", Verdict.ACCEPTED, replace(EPISODES, dynamics=dynamics)))
    assert RunRecord(tmp_path, "", settings={"fail_on": fail_on}, stages=passed).failing_verdicts() == failure


def test_a_run_that_contradicts_itself_fails(saferl, stage):
    stage(lambda: PROOF, failure(3))
    run = saferl("verifier=smt")
    assert (run.exit_status, run.summary["status"]) == (1, "failed")
    assert "contradict" in run.err
    assert "Yes, within" not in (run.folder / "report.html").read_text()


@pytest.fixture
def analyses(stage, monkeypatch):
    """The verifiers keep their own refusals, but return the given result or `unknown`."""
    stage(None)

    def install(**results):
        for kind, option in OPTIONS["verifier"].items():

            def run(context, settings, kind=kind):
                result = results.get(kind, Result("Undecided.", Verdict.UNKNOWN))
                return replace(result, metrics={"splits": getattr(settings, "splits", -1)})

            monkeypatch.setitem(OPTIONS["verifier"], kind, replace(option, run=run))
        monkeypatch.delitem(OPTIONS["verifier"], "markov")

    return install


CASE = ["experiment=safety_case", "risk=none", "stress=none", "smc=none"]


def test_a_safety_case_runs_what_applies_as_child_runs(saferl, analyses, store):
    client, tracked = store
    analyses(reach=PROOF)
    run = saferl(*CASE, "verifier.splits=7", "fail_on=unknown", *tracked)
    assert run.exit_status == 0, run.err
    found = run.summary["stages"]
    assert list(found) == ["agent", *(f"verifier/{kind}" for kind in ("sampling", "smt", "crown", "reach"))]
    assert [found[f"verifier/{kind}"]["metrics"]["splits"] for kind in ("sampling", "smt")] == [-1, 7]
    parent = client.get_run(run.summary["mlflow_run_id"])
    query = f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
    assert len(client.search_runs([parent.info.experiment_id], query)) == 5
    assert parent.data.tags["verifier/reach/verdict"] == "proved"
    opening, _, rest = (run.folder / "report.html").read_text().partition("<h2>")
    assert all(text in opening for text in ("Yes, within", "The model is right.", "verifier=reach</pre>"))
    assert "does not apply" in rest


def test_a_safety_case_fails_if_its_analyses_contradict_each_other(saferl, analyses):
    analyses(reach=PROOF, sampling=failure(4, BOX))
    run = saferl(*CASE)
    assert (run.exit_status, run.summary["status"]) == (1, "failed")
    assert "verifier/reach proved" in run.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["verifier=smt", "verifier.horizn=1"], "horizon"), (["spec.formula=G(thetta < 1)"], "theta"), (["-m"], "-m")],
)
def test_a_slip_is_not_taken_for_an_analysis_that_does_not_apply(saferl, analyses, arguments, message):
    analyses()
    run = saferl(*CASE, *arguments)
    assert run.exit_status == 2
    assert message in run.err
