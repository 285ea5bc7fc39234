"""`verifier=smt`, and the queries that it writes for Z3."""
