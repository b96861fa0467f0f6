"""What states and tables share of netCDF, HDF, GRIB and BUFR: telling them apart, opening and decoding them.

- `detection.py` names a file's format. Begin there.
- `netcdf.py` opens netCDF and Zarr, and `hdf.py` opens HDF4 and plain HDF5. Both return lazy datasets.
- `packing.py` reads from attributes how a variable is packed and which numbers are missing. `decoding.py` applies
  that, for every format and for states and observations alike. `time_units.py` does the same for times.
"""
