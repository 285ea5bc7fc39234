"""The run's agent: obtained through the cache, scored in training, reported, and logged as a model."""
