"""Finding a clip of frames on the map."""
