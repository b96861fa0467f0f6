"""What states and tables share of netCDF, HDF, GRIB and BUFR: telling them apart, opening and decoding them."""
