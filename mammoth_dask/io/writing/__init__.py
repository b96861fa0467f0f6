"""Draft results and restart files, which `storage/publishing.py` then puts in their place.

- Begin with `output.py`, which writes one netCDF file or Zarr store. `encoding.py` and `packing.py` fit a dataset to
  its format, `groups.py` keeps the rest of a file that is written in place, and `zarr_writer.py` writes at a URL.
- `members.py` writes a restart file for each member. `templates.py` matches a dataset with the file that is copied,
  and `patching.py` changes the values in the copy. Where the file allows, `in_place.py` lets the blocks do that.
- Both check their paths with `targets.py`, and collect the workers' chunks with `staging.py`.
"""
