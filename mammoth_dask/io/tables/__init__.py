"""One reader for each kind of observation file. Each returns a pandas table with a row for each observation.

`reading.py` chooses the reader. `headings.py` gives the columns their standard names, and attaches the units.
"""
