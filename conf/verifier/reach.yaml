# Prove the requirement from the start box for all time (or for `horizon` steps), and write a certificate.
# Keys: horizon, timeout, center, radius, falsify.
defaults:
  - /schema/verifier/reach
