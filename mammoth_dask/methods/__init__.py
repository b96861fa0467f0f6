"""The built-in methods, and the tools that go around an analysis.

A method is a value, `method.Method`, made once from a call's keywords. It says how to *observe* and how to *solve*.
Given a state and a table it is laid out as `parts.Part`s, which the analysis runs and the tools inspect.

- `observing/` finds what each row measures, makes its prior and checks it. Every method shares it.
- `filtering/`, `interpolation/` and `successive/` hold the solvers, and their public functions.
- `findings.py` runs the triggers of a method by themselves, for the tools and for ES-MDA.
- `perturbing/` makes smooth noise. `scrambling.py` gives it, and the ranks, their random numbers.
- `diagnostics/` holds `observe`, `diagnose`, `cross_validate`, `plan` and `statistics`.
- `catalogue.py` lists the methods, for job files and the command.
"""
