"""`verifier=exact`: the Markov chain of a loop on a finite model."""
