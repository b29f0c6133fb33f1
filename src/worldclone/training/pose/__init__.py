"""The methods `survey` and `oracle`, and the dynamics `motion`."""
