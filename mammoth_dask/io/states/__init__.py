"""Open a gridded state, from one file or from one for each member.

Begin with `opening.py`. `ensemble.py` stacks the members' files, `stale.py` refuses one that is from another time, and
`grib.py` makes one dataset of GRIB's messages. `arrays.py` lets a block read its own window of a netCDF file,
`adopting.py` does so for files that xarray has opened, and `unpacking.py` serves both where the files are compressed.
"""
