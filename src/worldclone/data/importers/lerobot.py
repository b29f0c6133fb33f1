"""LeRobot: Parquet tables and videos, which hold one episode each in v2 and many in v3."""

import json
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from worldclone.data.errors import InputError, check_choice
from worldclone.data.files import reading
from worldclone.data.importers.media import pictures
from worldclone.data.importers.take import Footage, Options, Take, pick_camera
from worldclone.data.importers.video import part_of_video

INFO = "meta/info.json"


def recognises(source: Path) -> bool:
    return (source / INFO).is_file()


def takes(source: Path, options: Options) -> Iterator[Take]:
    with reading(source / INFO, "LeRobot file"):
        info = json.loads((source / INFO).read_bytes())
        version, features = str(info["codebase_version"]), info["features"]
        found = [key for key, feature in features.items() if feature["dtype"] in ("video", "image")]
    if not version.startswith(("v2", "v3")):
        raise InputError(
            source, f"it has LeRobot's layout {version}", "Have LeRobot convert it to v3.0."
        )
    key, actions = pick_camera(source, found, options.camera), _actions(source, features, options)
    filmed, shared = features[key]["dtype"] == "video", version.startswith("v3")
    columns = ("episode_index", "frame_index", *actions, *(() if filmed else (key,)))
    table = lru_cache(maxsize=1)(_table)  # episodes that follow one another share a file
    for episode in _episodes(source, info, shared):
        name = f"{source}, episode {episode['episode_index']}"
        rows = table(source / info["data_path"].format(**_place(info, episode, "data")), columns)
        rows = rows.filter(rows["episode_index"].to_numpy() == episode["episode_index"])
        rows, length = rows.sort_by("frame_index"), episode["length"]
        if len(rows) != length:
            raise InputError(name, f"it has {len(rows)} of its {length} rows", "Download it again.")
        if filmed:
            path = info["video_path"].format(
                **_place(info, episode, f"videos/{key}"), video_key=key
            )
            # Within half a frame, since time stamps are rounded.
            start_s, half_s = episode.get(f"videos/{key}/from_timestamp"), 0.5 / info["fps"]
            start = None if start_s is None else (start_s - half_s, start_s + half_s)
            footage = part_of_video(source / path, length, start)
        else:
            footage = _embedded(name, rows[key])
        taken = np.column_stack([np.array(rows[action].to_pylist()) for action in actions])
        yield Take(name, footage, taken, "out", times=np.arange(length) / info["fps"])


def _actions(source: Path, features: dict[str, Any], options: Options) -> list[str]:
    for name in options.columns or ():
        check_choice(f"{source}, --columns", name, features)
    chosen = options.columns or [name for name in ("action", "actions") if name in features][:1]
    if not chosen:
        raise InputError(
            source,
            f"none of its features ({', '.join(features)}) is named action",
            "Name those that hold it with --columns.",
        )
    return list(chosen)


def _episodes(source: Path, info: dict[str, Any], shared: bool) -> list[dict[str, Any]]:
    episodes, listing = [], source / ("meta/episodes" if shared else "meta/episodes.jsonl")
    if shared:
        for path in listing.glob("*/[!.]*.parquet"):
            table = _table(path, None)
            kept = [name for name in table.column_names if not name.startswith("stats/")]
            episodes += table.select(kept).to_pylist()
    else:
        with reading(listing, "LeRobot file"), listing.open("rb") as file:
            episodes = [json.loads(line) for line in file if line.strip()]
    if len(episodes) < info.get("total_episodes", 0):
        raise InputError(
            listing,
            f"it lists {len(episodes)} of the {info['total_episodes']} episodes",
            "Download it again.",
        )
    return sorted(episodes, key=lambda episode: episode["episode_index"])


def _place(info: dict[str, Any], episode: dict[str, Any], prefix: str) -> dict[str, Any]:
    """What a path's template asks for: the first two in v2, and the others in v3."""
    index = episode["episode_index"]
    return {
        "episode_index": index,
        "episode_chunk": index // info.get("chunks_size", 1000),
        **{part: episode.get(f"{prefix}/{part}") for part in ("chunk_index", "file_index")},
    }


def _table(path: Path, columns: tuple[str, ...] | None) -> Any:
    import pyarrow.parquet  # slow to import, and few formats need it

    with reading(path, "Parquet file"), path.open("rb") as file:
        return pyarrow.parquet.read_table(file, columns=columns and list(columns))


def _embedded(source: str, column: Any) -> Footage:
    return pictures(
        len(column),
        lambda: ((f"{source}, frame {t}", cell.as_py()["bytes"]) for t, cell in enumerate(column)),
    )
