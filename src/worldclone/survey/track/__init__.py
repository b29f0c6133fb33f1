"""Mapping a vehicle that drives the same route again and again, without geometry."""
