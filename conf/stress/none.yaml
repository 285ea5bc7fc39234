# No stress testing.
kind: none
