"""Which interval an estimate of a rare failure may claim, and in what words."""

from saferl.core.intervals import shown
from saferl.core.result import Result
from saferl.smc.rare_sampler import Estimate
from saferl.smc.rare_settings import RareSettings
from saferl.smc.tally import UNIT, Interval

_METHODS = {"ordinary": "ordinary sampling", "importance": "importance sampling", "splitting": "multilevel splitting"}
_ASSUMPTIONS = (
    "The estimate uses fresh episodes only. The pilot's, which are counted too, just guide them.",
    "An asymptotic limit holds only if the pilot found every way of failing that matters. No diagnostic can rule out "
    "another. The lower limit and the sound upper limit hold in any case.",
)


def describe(estimate: Estimate, method: str, blind_spot: str, settings: RareSettings, episodes: int) -> Result:
    value = min(estimate.value, 1.0)
    sound = Interval(min(estimate.sound), estimate.sound.upper).within(UNIT)
    tight = None if estimate.asymptotic is None else sound.within(Interval(0.0, max(estimate.asymptotic, sound.lower)))
    wanted = settings.epsilon * (value if settings.relative else 1.0)
    if settings.sound is None:
        suffices = tight is not None and not blind_spot and tight.half_width <= wanted < sound.half_width
        answer = tight if tight and suffices else sound
    else:
        answer = sound if settings.sound else tight or sound

    if not value:
        trouble = "no failure was reached. Raise smc.max_episodes or, in a grey box, let stress=cem find one first"
    elif answer.half_width <= wanted:
        trouble = ""
    elif method != "ordinary" and tight is None:
        trouble = "the diagnostics are poor. Raise smc.max_episodes, or try the other smc.method"
    elif tight and blind_spot and settings.sound is None:
        trouble = f"{blind_spot}. If you can rule that out, set smc.sound=false"
    elif settings.sound:
        trouble = "the interval is wider than smc.epsilon. Raise smc.max_episodes"
    else:
        # A width falls like one over the root of the episodes. The margin is for its own uncertainty.
        needed = 2 * episodes * ((tight or sound).half_width / wanted) ** 2
        trouble = f"the interval is wider than smc.epsilon. Try smc.max_episodes={float(f'{needed:.2g}'):.0f}"

    about, interval = shown(value, *answer)
    sentences = [
        f"The violation probability is about {about}, and in {interval} "
        f"with {100 * (1 - settings.kappa):.10g}% confidence ({_METHODS[method]}, {episodes:,} episodes).",
        _other_interval(value, answer, sound, tight),
        *[f"Not converged: {trouble}."] * bool(trouble),
    ]
    metrics = {"estimate": value, **answer._asdict(), "episodes": episodes, "converged": int(not trouble)}
    metrics |= {"sound": int(answer == sound), "sound_upper": sound.upper, **estimate.diagnostics}
    metrics |= {"asymptotic_upper": tight.upper} if tight else {}
    return Result(" ".join(sentences), metrics=metrics, assumptions=_ASSUMPTIONS[: 1 + bool(tight)])


def _other_interval(value: float, answer: Interval, sound: Interval, tight: Interval | None) -> str:
    if answer != sound:
        return f"The upper limit is only asymptotic. Whatever was missed, {shown(value, *sound)[1]} is sound."
    if tight and tight != sound:
        return f"The interval is sound. If nothing was missed, {shown(value, *tight)[1]} holds asymptotically."
    return "The interval is sound."
