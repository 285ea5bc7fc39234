"""`verifier=crown`: certified boxes, and the largest radius."""
