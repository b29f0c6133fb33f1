"""The player in the browser (docs/play.md)."""
