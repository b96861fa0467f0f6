"""Assimilate an Argo float's shallowest temperatures into OSTIA, the Met Office's map of sea temperature.

The file's monthly maps serve as the members of an ensemble. The float's °C are converted to OSTIA's kelvin.

python examples/argo_into_ostia.py OSTIA.nc ARGO_PROFILES.nc PICTURE.png
"""

import sys

import mammoth_dask as md


def main(ostia_path, argo_path, picture):
    ostia = md.open_state(ostia_path).sel(longitude=slice(75, 105))
    profiles = md.read_observations(argo_path).dropna(subset="TEMP")
    surface = profiles.query("pressure < 20").drop_duplicates("N_PROF")  # the first level of each profile
    keywords = {"member": "time", "value": "TEMP", "error": 0.4, "radius": "900 km", "outlier": 4}
    analysis = md.letkf(ostia, surface, **keywords).compute()
    diagnostics = md.diagnose(ostia, analysis, surface, **keywords)
    print(diagnostics)
    diagnostics.plot().savefig(picture, dpi=80)
    return diagnostics


if __name__ == "__main__":
    main(*sys.argv[1:])
