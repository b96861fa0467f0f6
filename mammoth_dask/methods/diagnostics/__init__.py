"""The tools that go around an analysis: `observe`, `diagnose`, `cross_validate` and `statistics`."""
