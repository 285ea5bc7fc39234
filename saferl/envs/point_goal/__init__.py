"""Safety-Gymnasium's tasks, and the twin of SafetyPointGoal1-v0."""
