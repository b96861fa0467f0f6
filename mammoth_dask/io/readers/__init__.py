"""One reader for each kind of observation file. Each returns a pandas table with a row for each observation.

`io/observations.py` chooses the reader. `io/table.py` gives the columns their standard names, and attaches the units.
"""
