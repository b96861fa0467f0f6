"""The step *observe*: what each row measures, its prior, and whether it can be used."""
