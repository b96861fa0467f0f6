"""The built-in methods, and the tools that go around an analysis.

- Methods: `letkf`, `ensrf`, `custom` (a user's ensemble filter), `interpolation` and `successive`.
- Around an analysis: `observing`, `thinning`, `diagnostics`, `validation` and `statistics`.
- Shared by all: `call` reads the state and the options, and `prepared` reads the observations. Most other modules read
one keyword or make one check.
- Numerical engines: `filtering/` for ensemble filters, `transform/` for the LETKF's linear algebra, and `stations/` for
optimal interpolation.
"""
