"""Make paths and URLs work alike, and put results in their place whole.

- Begin with `locations.py`. `credentials.py`, `copies.py` and `zarr_reader.py` add what reading from a URL needs.
- `publishing.py` is the one way in which a result gets its name. It takes the lock of `locks.py`, records its steps
  with `journal.py`, and makes them with `placing.py`. At a URL, `claims.py` stands in for locks.
- `stamps.py` keeps a lazy array of `lazy.py` from reading a file that has been replaced, and `foreign.py` does
  that for xarray's own arrays. `extents.py` reads and writes an array's bytes at their place in a file.
"""
