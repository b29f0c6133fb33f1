"""Episodes and their storage. Imports nothing else of worldclone."""
