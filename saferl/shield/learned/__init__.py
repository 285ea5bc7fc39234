"""`shield=learned`: a filter by a learned risk, which proves nothing."""
