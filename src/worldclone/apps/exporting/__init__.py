"""The formats of `export` (docs/export.md)."""
