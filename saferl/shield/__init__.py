"""The shield stage: synthesis of filters that keep an agent from violating the spec."""
