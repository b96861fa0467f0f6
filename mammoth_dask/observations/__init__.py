"""The table of observations, in memory or lazy: its columns, rows, units and times."""
