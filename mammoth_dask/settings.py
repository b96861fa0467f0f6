"""The defaults of the `mammoth` section of Dask's configuration."""

from typing import Any

import dask.config

dask.config.update_defaults(
    {
        "mammoth": {
            "limits": {
                "blocks": 50_000,
                "halos": 2_000_000,
                "transitions-per-block": 200_000_000,
                "pairs": None,
                "footprint": 100_000,
            },
            "graph-bytes": "8 MB",
            "rows-per-task": 2_000_000,
            "split": {
                "confidence": 0.5,
                "sensitivity": 1.0,
                "interval": "200 ms",
                "shortest-part": "100 ms",
                "bandwidth": "50 MB",
            },
        }
    }
)


def setting(name: str) -> Any:
    return dask.config.get(f"mammoth.{name}")
