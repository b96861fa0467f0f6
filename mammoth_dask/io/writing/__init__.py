"""Write results and restart files, so that they appear whole or not at all."""
