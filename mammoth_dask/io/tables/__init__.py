"""One reader for each kind of observation file. Each returns a pandas table with a row for each observation.

- `reading.py` chooses the reader. Begin there.
- `text.py` reads CSV, with `text_layout.py`, `cells.py` and `missing.py`. `arrays.py` reads netCDF and HDF, with
  `ragged.py` and `pixels.py`. The other readers are named after their formats.
- `standard.py` is their last step. It takes the columns that `observations/roles.py` finds, and converts them with
  `degrees.py` and `times.py`. The second finds the parts of a time with `time_columns.py`, and reads them with
  `dates.py`.
"""
