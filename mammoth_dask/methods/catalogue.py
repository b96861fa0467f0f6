"""The built-in methods by name. A module in one of the solvers' folders joins by marking its function `built_in`."""

from collections.abc import Callable
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from . import filtering, interpolation, successive
from .method import SOLVERS

for _folder in (filtering, interpolation, successive):
    for _module in iter_modules(_folder.__path__, f"{_folder.__name__}."):
        import_module(_module.name)

METHODS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in sorted(SOLVERS, key=lambda function: function.__name__)
}
