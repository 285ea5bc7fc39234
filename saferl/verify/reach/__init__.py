"""`verifier=reach` and `verifier=certificate`: proofs for all time, on a grid of cells."""
