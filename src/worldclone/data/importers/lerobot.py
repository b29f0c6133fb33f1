"""LeRobot v3: Parquet tables and videos that each hold many episodes."""

import json
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from worldclone.data.errors import InputError
from worldclone.data.files import reading
from worldclone.data.importers.media import pictures, video
from worldclone.data.importers.take import Footage, Take, pick_camera

INFO = "meta/info.json"


def recognises(source: Path) -> bool:
    return (source / INFO).is_file()


def takes(source: Path, camera: str | None) -> Iterator[Take]:
    with reading(source / INFO, "LeRobot file"):
        info = json.loads((source / INFO).read_bytes())
        version, features = str(info["codebase_version"]), info["features"]
        found = [key for key, feature in features.items() if feature["dtype"] in ("video", "image")]
    if not version.startswith("v3"):
        raise InputError(
            source,
            f"it has LeRobot's layout {version}",
            "Have LeRobot convert it to v3.0.",
        )
    key = pick_camera(source, found, camera)
    filmed = features[key]["dtype"] == "video"
    columns = ("episode_index", "frame_index", "action", *(() if filmed else (key,)))
    table = lru_cache(maxsize=1)(_table)  # episodes that follow one another share a file
    for episode in _episodes(source, info):
        name = f"{source}, episode {episode['episode_index']}"
        rows = table(source / _path(info["data_path"], episode, "data"), columns)
        rows = rows.filter(rows["episode_index"].to_numpy() == episode["episode_index"])
        rows, length = rows.sort_by("frame_index"), episode["length"]
        if len(rows) != length:
            raise InputError(name, f"it has {len(rows)} of its {length} rows", "Download it again.")
        if filmed:
            path = source / _path(info["video_path"], episode, f"videos/{key}", video_key=key)
            # Half a frame early, since time stamps are rounded.
            start_s = episode[f"videos/{key}/from_timestamp"] - 0.5 / info["fps"]
            footage = video(path, start_s, length)
        else:
            footage = _embedded(name, rows[key])
        yield Take(name, footage, np.array(rows["action"].to_pylist()), "out")


def _episodes(source: Path, info: dict[str, Any]) -> list[dict[str, Any]]:
    episodes = []
    for path in (source / "meta/episodes").glob("*/[!.]*.parquet"):
        table = _table(path, None)
        kept = [name for name in table.column_names if not name.startswith("stats/")]
        episodes += table.select(kept).to_pylist()
    if len(episodes) < info.get("total_episodes", 0):
        raise InputError(
            source / "meta/episodes",
            f"it lists {len(episodes)} of the {info['total_episodes']} episodes",
            "Download it again.",
        )
    return sorted(episodes, key=lambda episode: episode["episode_index"])


def _path(template: str, episode: dict[str, Any], prefix: str, **more: str) -> str:
    place = {part: episode[f"{prefix}/{part}"] for part in ("chunk_index", "file_index")}
    return template.format(**place, **more)


def _table(path: Path, columns: tuple[str, ...] | None) -> Any:
    import pyarrow.parquet  # slow to import, and few formats need it

    with reading(path, "Parquet file"), path.open("rb") as file:
        return pyarrow.parquet.read_table(file, columns=columns and list(columns))


def _embedded(source: str, column: Any) -> Footage:
    return pictures(
        len(column),
        lambda: ((f"{source}, frame {t}", cell.as_py()["bytes"]) for t, cell in enumerate(column)),
    )
