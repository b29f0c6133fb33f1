"""What the frames say before there is a map: matches, static steps and image motion."""
