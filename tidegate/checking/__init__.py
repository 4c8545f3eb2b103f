"""`tidegate check` and `sim.check`: whether an app's code can replay the runs that are alive."""
