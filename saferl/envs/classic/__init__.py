"""White-box models of Gymnasium's classic-control environments."""
