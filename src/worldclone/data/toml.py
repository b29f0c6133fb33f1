"""Reading a user's settings or budget."""

import tomllib
from pathlib import Path
from typing import Any

from worldclone.data.errors import InputError

MAX_CONFIG_BYTES = 1 << 16


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise ValueError(f"it is longer than {MAX_CONFIG_BYTES >> 10} KiB")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(
            path, f"it cannot be read ({error.strerror})", "Check the path."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(
            path, f"it is not a settings file ({error})", "Save it as TOML, encoded in UTF-8."
        ) from error
