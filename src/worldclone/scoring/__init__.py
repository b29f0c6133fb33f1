"""Scores of a clone's rollouts, which training's grade and the evaluation share."""
