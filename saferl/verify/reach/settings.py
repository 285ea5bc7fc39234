"""The keys of `verifier=reach` and `verifier=certificate`."""

from dataclasses import dataclass

from saferl.verify.settings import RegionSettings, check_limits


@dataclass(frozen=True)
class ReachSettings(RegionSettings):
    #: Steps to cover; null is all time, without the environment's time limit.
    horizon: int | None = None
    #: Seconds for the whole stage.
    timeout: float = 300.0
    #: Look for counterexamples by simulation.
    falsify: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_limits(self.horizon, self.timeout)


@dataclass(frozen=True, kw_only=True)
class CertificateSettings(RegionSettings):
    """The region and the horizon are those to be proved, whatever the certificate was made for."""

    #: A certificate.npz from `verifier=reach`.
    path: str
    horizon: int | None = None
    timeout: float = 3600.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_limits(self.horizon, self.timeout)
