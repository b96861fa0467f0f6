"""Sparse observations meet a big gridded state: data assimilation on xarray and Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import settings as _settings  # noqa: F401
from .version import __version__

# Loaded on first use: xarray imports this package to look for its HDF4 backend whenever it opens any file.
_MODULES = {
    "run": "core",
    "plan": "methods.diagnostics.plan",
    "batched": "functions.speeds",
    "letkf": "methods.filtering.letkf",
    "ensrf": "methods.filtering.ensrf",
    "denkf": "methods.filtering.denkf",
    "getkf": "methods.filtering.getkf",
    "esmda": "methods.filtering.esmda",
    "perturb": "methods.perturbing.perturb",
    "Operator": "methods.observing.operator",
    "ensemble_filter": "methods.filtering.custom",
    "observe": "methods.diagnostics.observe",
    "optimal_interpolation": "methods.interpolation.optimal",
    "kriging": "methods.interpolation.kriging",
    "cressman": "methods.successive.passes",
    "barnes": "methods.successive.passes",
    "thin": "methods.thinning",
    "diagnose": "methods.diagnostics.diagnose",
    "cross_validate": "methods.diagnostics.validation",
    "cycle": "cycling.loop",
    "AdaptiveInflation": "methods.filtering.inflation",
    "statistics": "methods.diagnostics.statistics",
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
    "Operator",
    "__version__",
    "barnes",
    "batched",
    "cressman",
    "cross_validate",
    "cycle",
    "denkf",
    "diagnose",
    "ensemble_filter",
    "ensrf",
    "esmda",
    "getkf",
    "iterate",
    "kriging",
    "letkf",
    "monitor",
    "observe",
    "open_state",
    "optimal_interpolation",
    "perturb",
    "plan",
    "read_observations",
    "run",
    "statistics",
    "thin",
]

if TYPE_CHECKING:
    from . import io as io
    from . import operators as operators
    from .core import run
    from .cycling.loop import cycle
    from .functions.speeds import batched
    from .io import open_state, read_observations
    from .mapreduce import Done, NotConverged, iterate
    from .methods.diagnostics.diagnose import diagnose
    from .methods.diagnostics.observe import observe
    from .methods.diagnostics.plan import plan
    from .methods.diagnostics.statistics import statistics
    from .methods.diagnostics.validation import cross_validate
    from .methods.filtering.custom import ensemble_filter
    from .methods.filtering.denkf import denkf
    from .methods.filtering.ensrf import ensrf
    from .methods.filtering.esmda import esmda
    from .methods.filtering.getkf import getkf
    from .methods.filtering.inflation import AdaptiveInflation
    from .methods.filtering.letkf import letkf
    from .methods.interpolation.kriging import kriging
    from .methods.interpolation.optimal import optimal_interpolation
    from .methods.observing.operator import Operator
    from .methods.perturbing.perturb import perturb
    from .methods.successive.passes import barnes, cressman
    from .methods.thinning import thin
    from .runtime.monitor import monitor
else:

    def __getattr__(name: str) -> Any:
        if name in ("io", "operators"):
            return import_module(f"{__name__}.{name}")
        if name not in _MODULES:
            raise AttributeError(f"mammoth_dask has no {name!r}; it offers {', '.join(_MODULES)}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
