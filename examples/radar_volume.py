"""Grid a radar volume in three dimensions.

python examples/radar_volume.py VOLUME.h5 PICTURE.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import mammoth_dask as md


def main(path, picture):
    axes = {"z": np.arange(0.5, 12.1, 0.5), "y": np.arange(-140.0, 141), "x": np.arange(-140.0, 141)}
    grid = xr.Dataset(coords={name: (name, values, {"units": "km"}) for name, values in axes.items()})
    echo = md.cressman(grid, path, value="DBZH", radius={"horizontal": "2 km", "z": "1.2 km"}).DBZH.compute()

    figure, (above, across) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    row = float(echo.sum(["z", "x"]).idxmax())  # the y with the most echo
    echo.sel(z=2).plot(ax=above, vmin=0, vmax=55, add_colorbar=False)
    echo.sel(y=row).plot(ax=across, vmin=0, vmax=55)
    above.axhline(row, color="#cc3311", linewidth=1)
    above.set(aspect="equal", title="At 2 km")
    across.set(title="Along the line")
    figure.savefig(picture, dpi=90)
    return echo


if __name__ == "__main__":
    main(*sys.argv[1:])
