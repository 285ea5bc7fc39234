# No verification.
kind: none
