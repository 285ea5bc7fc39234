# Defaults are stated in the settings dataclasses, which /schema/... stands for. `saferl --cfg job` prints them.
# Top-level keys: seed, device, workers, fail_on, cache, cluster, tracking.{enabled, uri, experiment, run_name},
# monitor.{episodes, max_traces, counterexamples, compare}.
defaults:
  - /schema/run
  - /schema/monitor/monitor
  # The environment chooses these two, so it comes after them.
  - agent: null
  - spec: null
  - env: cartpole
  # Hyperparameters for one agent on one environment, where they differ from the agent's defaults.
  - optional tuning: ${env}_${agent}
  - disturbance: none
  - risk: none
  - verifier: none
  - stress: none
  - smc: none
  # A learned shield chooses smc, so it comes after that.
  - shield: none
  - repair: none
  - comparison: none
  - _self_
  # A named recipe. It comes last, since it chooses options in the groups above.
  - experiment: none
  # saferl writes each run's log itself.
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  # With microseconds, runs that start together get a folder each.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
