"""A user's functions: their capture, their fingerprint, their arguments, the three speeds, and checks of results."""
