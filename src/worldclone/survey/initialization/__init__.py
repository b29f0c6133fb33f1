"""From matches and actions to a first pose for every frame."""
