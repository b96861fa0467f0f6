"""Sparse observations meet a big gridded state: data assimilation on xarray and Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import settings as _settings  # noqa: F401
from .version import __version__

# Loaded on first use: xarray imports this package to look for its HDF4 backend whenever it opens any file.
_MODULES = {
    "run": "core",
    "plan": "core",
    "batched": "kernels.speeds",
    "letkf": "methods.letkf",
    "ensrf": "methods.ensrf",
    "ensemble_filter": "methods.custom",
    "observe": "methods.observing",
    "optimal_interpolation": "methods.interpolation",
    "cressman": "methods.successive",
    "barnes": "methods.successive",
    "thin": "methods.thinning",
    "diagnose": "methods.diagnostics",
    "cross_validate": "methods.validation",
    "cycle": "cycling.loop",
    "AdaptiveInflation": "methods.inflation",
    "statistics": "methods.statistics",
    "monitor": "runtime.monitor",
    "open_state": "io",
    "read_observations": "io",
    "iterate": "mapreduce",
    "Done": "mapreduce",
    "NotConverged": "mapreduce",
}

__all__ = [
    "AdaptiveInflation",
    "Done",
    "NotConverged",
    "__version__",
    "barnes",
    "batched",
    "cressman",
    "cross_validate",
    "cycle",
    "diagnose",
    "ensemble_filter",
    "ensrf",
    "iterate",
    "letkf",
    "monitor",
    "observe",
    "open_state",
    "optimal_interpolation",
    "plan",
    "read_observations",
    "run",
    "statistics",
    "thin",
]

if TYPE_CHECKING:
    from .core import plan, run
    from .cycling.loop import cycle
    from .io import open_state, read_observations
    from .kernels.speeds import batched
    from .mapreduce import Done, NotConverged, iterate
    from .methods.custom import ensemble_filter
    from .methods.diagnostics import diagnose
    from .methods.ensrf import ensrf
    from .methods.inflation import AdaptiveInflation
    from .methods.interpolation import optimal_interpolation
    from .methods.letkf import letkf
    from .methods.observing import observe
    from .methods.statistics import statistics
    from .methods.successive import barnes, cressman
    from .methods.thinning import thin
    from .methods.validation import cross_validate
    from .runtime.monitor import monitor
else:

    def __getattr__(name: str) -> Any:
        if name == "io":
            return import_module(f"{__name__}.io")
        if name not in _MODULES:
            raise AttributeError(f"mammoth_dask has no {name!r}; it offers {', '.join(_MODULES)}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
