"""`verifier=vnnlib`: the benchmarks of VNN-COMP."""
