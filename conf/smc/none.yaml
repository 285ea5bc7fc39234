# No statistical check.
kind: none
