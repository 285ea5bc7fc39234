"""`verifier=markov`: a chain that is fitted over the bins of the risk map."""
