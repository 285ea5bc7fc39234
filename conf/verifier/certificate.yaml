# Check a certificate.npz from verifier=reach against this environment, agent and requirement, without searching.
# Keys: path (required), horizon, timeout, center, radius.
defaults:
  - /schema/verifier/certificate
