"""Open a gridded state, from one file or from one for each member."""
