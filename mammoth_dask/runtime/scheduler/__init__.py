"""What runs on a cluster's scheduler. Begin with `plugin.py`.

It follows each run (`sweep.py`), orders and places its tasks (`placement.py`), and starts the parts of a straggler
(`parts.py`). `dashboard.py` draws its page, with the table from `progress.py`.

Three small plugins work even where that one has stood down: `relay.py` passes events on to the clients,
`preferences.py` frees tasks whose preferred worker is gone, and `shelf.py` keeps the kernels that workers compile.
"""
