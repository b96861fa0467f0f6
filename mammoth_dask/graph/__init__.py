"""Build the Dask graph of a schedule. `building.py` makes the tasks, and `tasks.py` holds what they call."""
