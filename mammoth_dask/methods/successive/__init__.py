"""Successive corrections: Cressman's and Barnes's weighted means."""
