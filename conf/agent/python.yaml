# A function from one observation to one action, or a policy class.
# Keys: target (required; module.name or file.py:name), deterministic.
defaults:
  - /schema/agent/python
