# The agent is not retrained.
kind: none
