import pytest

from saferl.agents.heuristics import RandomPolicy
from saferl.rollout.loop import Loop
from saferl.spec.spec import make_spec
from saferl.verify.crown.crown import verify_crown
from saferl.verify.crown.settings import CrownSettings
from saferl.verify.settings import SmtSettings
from saferl.verify.smt.smt import verify_smt
from tests.builders import line

VERIFIERS = [(verify_smt, SmtSettings, {"boxes": 0, "falsify": False}), (verify_crown, CrownSettings, {"rounds": 0})]


@pytest.mark.parametrize(("verify", "settings", "options"), VERIFIERS)
def test_too_many_action_sequences_are_merged(verify, settings, options, monkeypatch):
    """Of 2**40 sequences, only that of forty steps to the right gets as far as 40.25."""
    monkeypatch.setattr("saferl.verify.long_horizon._FIRST_SHARE", 1e-9)
    env = line()
    loop = Loop(env, RandomPolicy(env))
    proof = verify(loop, make_spec("G(x < 45)", env.signals), settings(horizon=40, **options))
    assert proof.verdict == "proved" and "certificate.npz" in proof.files and "verifier=reach" in proof.summary
    assert (
        verify(loop, make_spec("G(x < 40.2)", env.signals), settings(horizon=40, timeout=2, **options)).verdict
        != "proved"
    )
