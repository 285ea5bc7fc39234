"""What each option does, in one module a group.

A `prepare_` function is cheap and refuses what cannot work; a `run_` function is the stage. Imports stay inside the
functions, so that a run pays only for the stages it has and a typo is refused at once.
"""
