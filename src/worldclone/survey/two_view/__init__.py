"""The motion between two frames, by direct image alignment."""
