"""Statistical model checking: intervals and tests for properties of episodes."""
