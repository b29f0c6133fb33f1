"""`python -m worldclone`."""

from worldclone.cli import main

if __name__ == "__main__":
    main()
