# No comparison.
kind: none
