"""Robust weights, factors and the solvers that all stages share."""
