"""All that is known of a run before any state is read: routing, halos, the schedule, counts and the plan."""
