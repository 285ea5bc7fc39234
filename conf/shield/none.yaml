# No shield.
kind: none
