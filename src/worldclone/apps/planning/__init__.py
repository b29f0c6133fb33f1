"""From frames and a goal picture to actions, by search in a clone (docs/planning.md)."""
