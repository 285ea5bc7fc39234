"""`verifier=sampling`, and the sampled map that `verifier=smt` draws on too."""
