"""What runs around a task, on a worker or in a local thread. Begin with `supervise` in `splitting.py`.

`attempts.py` reports a task that does all of its work itself. `splitting.py` shares out the work of a straggler, in
batches whose sizes `batching.py` chooses. `plugin.py` makes a worker ready to have tasks pinned to it, and
`shelf.py` fetches the kernels that other workers have compiled.
"""
