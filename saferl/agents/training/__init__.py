"""All training: DQN and PPO through Stable-Baselines3, and Q-learning."""
