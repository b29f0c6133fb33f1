"""What is built on clones and recordings: films, descriptions and the demo."""
