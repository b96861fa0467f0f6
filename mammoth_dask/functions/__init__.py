"""A user's functions: triggers, aggregates, operators, tapers and transforms.

Begin at `preparing`, which checks a function at the call, names it by its `fingerprint` and copies it (`capture`). Both
rely on `inspection`. In a task, the copy is called for a batch of `arguments`, at one of three speeds: `plain`, batched
(`speeds`) or `compiled`, which uses `loops` and `literals`. `checks` looks at what it returns, and `mixing` at whether
a batched function keeps its items apart. `records` cuts a batch into the arguments of plain calls. `callbacks` calls an
operator or a taper from inside a built-in method.
"""
