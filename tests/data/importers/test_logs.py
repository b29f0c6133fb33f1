"""Robots' logs in tables. Picture k is a grey of 5k, and the steering on seeing it is k / 100."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

from worldclone import InputError, import_data
from worldclone.data import writer
from worldclone.data.importers.timeline import in_force, nearest_frames, pauses


def picture(path, k):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 6), (5 * k,) * 3).save(path)


def assert_walks(data, *spans):
    assert [(e.frames[:, 0, 0, 0] / 5).round().tolist() for e in data] == [list(s) for s in spans]
    for episode, span in zip(data, spans, strict=True):
        assert_allclose(episode.actions[:, 0], np.array(span[:-1]) / 100, 1e-6)


def write_tub(tub, count, deleted=(), changed=lambda k: {}):
    tub.mkdir(exist_ok=True)
    for k in range(count):
        name = f"{k}_cam_image_array_.jpg"
        picture(tub / "images" / name, k)
        record = {
            "_index": k,
            "_session_id": "24-01-25_0",
            "_timestamp_ms": 1706111016000 + 50 * k,
            "cam/image_array": name,
            "user/angle": k / 100,
            "user/mode": "user",
            "user/throttle": 1.0,
        }
        with (tub / f"catalog_{k // 3}.catalog").open("a") as catalog:
            print(json.dumps(record | changed(k)), file=catalog)
    listed = {"paths": ["catalog_0.catalog"], "deleted_indexes": list(deleted)}
    (tub / "manifest.json").write_text("\n".join(map(json.dumps, [[], [], {}, {}, listed])))
    return tub


def test_a_tub_is_cut_wherever_a_step_is_not_whole(source, imported, capsys):
    def changed(k):
        # A Raspberry Pi has no clock of its own, so a later session may have earlier times.
        time = 1706111016000 + 50 * k + 2000 * (k >= 20) - 3025 * (k >= 33)
        return {"_timestamp_ms": time, "_session_id": f"24-01-25_{k // 33}"}

    write_tub(source, 38, [4, 5], changed)
    (source / "images/10_cam_image_array_.jpg").write_bytes(b"")
    (source / "images/15_cam_image_array_.jpg").unlink()
    (source / "catalog_8.catalog").unlink()
    with (source / "catalog_12.catalog").open("ab") as catalog:
        catalog.write(b'{"_index": 38, "_ses\0\0')
    data = imported(source)
    edges = (0, 4), (6, 10), (11, 15), (16, 20), (20, 24), (27, 33), (33, 38)
    assert_walks(data, *(range(*edge) for edge in edges))
    assert (data.source["format"], data.source["rate"]) == ("donkeycar", 20)
    assert imported(data.path, size=4).source["timed"]
    assert "timed" not in imported(data.path, shift=1).source
    assert [
        line.split(",", 1)[1] for line in (data.path / "cuts.csv").read_text().splitlines()
    ] == [
        "place,cause",
        "record 4 to record 5,deleted records",
        "record 10,unreadable pictures",
        "record 15,missing pictures",
        "2.05 s before record 20,a pause",
        "record 27,missing rows",
        "record 33,a new episode",
        '"catalog_12.catalog, line 3",damaged records',
    ]
    assert "Cut at deleted records: record 4 to record 5." in capsys.readouterr().err


def test_a_tub_holds_the_commands_that_the_car_obeyed(source, imported):
    def changed(k):
        pilot = {"pilot/angle": -1.0, "pilot/throttle": 0.5} if k < 4 else {}
        return pilot | {"user/mode": ("user", "local_angle", "local", "user", "local")[k]}

    data = imported(write_tub(source, 5, changed=changed))
    assert data.actions[0].tolist() == [[0, 1], [-1, 1], [-1, 0.5]]
    assert_walks(imported(source, columns="user/angle"), range(5))


def test_a_folder_may_hold_old_and_new_tubs(source, imported):
    write_tub(source / "tub_1", 3)
    (source / "tub_3").mkdir()
    (source / "tub_3/catalog_0.catalog").touch()
    for k in range(7, 14):
        picture(source / f"tub_2/{k}_cam-image_array_.jpg", k)
        record = {"cam/image_array": f"{k}_cam-image_array_.jpg", "milliseconds": 50 * k}
        commands = {"user/angle": k / 100, "user/throttle": 0, "timestamp": None}
        (source / f"tub_2/record_{k}.json").write_text(json.dumps(record | commands))
    (source / "tub_2/meta.json").write_text('{"exclude": [11]}')
    assert_walks(imported(source), range(3), range(7, 11), range(12, 14))


def test_a_log_at_another_rate_is_the_same_walk(source, imported):
    write_tub(source, 20, [9])
    full, half = imported(source), imported(source, rate=10, size=4)
    assert (half[1].frames[:, 0, 0, 0] / 5).round().tolist() == [10, 12, 14, 16, 18]
    assert_allclose(half.actions[1][:, 0], [0.105, 0.125, 0.145, 0.165], 1e-6)
    assert [bool(half.lineage(1) & full.lineage(index)) for index in (0, 1)] == [False, True]


def test_a_stopped_import_goes_on_within_a_log(source, imported, tmp_path, monkeypatch):
    write_tub(source, 12, [3, 7])
    monkeypatch.setattr(writer, "SHARD_BYTES", 1)
    out = imported(source).path
    (out / "shard-00002.h5").unlink()
    (out / "recording.json").rename(out / "recording.unfinished.json")
    assert_walks(import_data(source, out), range(3), range(4, 7), range(8, 12))
    picture(source / "images/5_cam_image_array_.jpg", 50)
    with pytest.raises(InputError, match="other settings or data"):
        import_data(source, out)


@pytest.mark.parametrize("header", ["", "center,left,right,steering,throttle,brake,speed\n"])
@pytest.mark.parametrize("folder", ["C:\\Users\\Me\\My track\\IMG\\", "/home/me/IMG/", " IMG/"])
def test_udacitys_log_from_any_machine(source, imported, header, folder):
    rows = []
    for k in range(9):
        seconds = 59.8 + 0.07 * k + 30 * (k > 4)
        time = f"2018_07_16_17_{int(seconds // 60):02d}_{seconds % 60:06.3f}".replace(".", "_")
        names = [f"{side}_{time}.jpg" for side in ("center", "left", "right")]
        for side, name in enumerate(names):
            picture(source / "IMG" / name, k + 10 * side)
        rows.append(",".join([*(folder + name for name in names), f"{k / 100:E},1,0,30.19"]))
    (source / "driving_log.csv").write_text(header + "\n".join(rows))
    for path in (source, source / "driving_log.csv"):
        assert_walks(data := imported(path), range(5), range(5, 9))
    assert data.source["action_parts"] == ["steering", "throttle", "brake"]
    assert imported(source, camera="left")[0].frames[0, 0, 0, 0] == 50


@pytest.mark.parametrize("cameras", [1, 2])
def test_airsims_poses_turn_counterclockwise_about_an_upward_z(source, imported, cameras):
    lines = ["VehicleName TimeStamp POS_X POS_Y POS_Z Q_W Q_X Q_Y Q_Z Throttle Steering ImageFile"]
    for k in range(4):
        names = [f"img_car_{camera}_0_{k}.png" for camera in range(cameras)]
        picture(source / "images" / names[-1], k)
        # It drives to its right of the start, which it faces after a quarter turn about z, down.
        pose = f"2 {k} -0.6 0.7071068 0 0 0.7071068"
        lines.append(f"car {1597551181433 + 200 * k} {pose} 1 {k / 100} {';'.join(names)}")
    lines.append("car 159755")
    (source / "airsim_rec.txt").write_text("\n".join(lines).replace(" ", "\t"))
    data = imported(source, camera="1" if cameras > 1 else None)
    assert_walks(data, range(4))
    assert_allclose(data[0].poses, [[2, -k, -np.pi / 2] for k in range(4)], atol=1e-6)


def test_a_table_of_ones_own(source, imported, refused):
    rows = [
        f"/far/run {k // 4}/{k % 4}.png;{k / 100:.2f};{k}".replace(".0", ",0") for k in range(8)
    ]
    (source / "log.csv").write_text("\n".join(["Bild;Lenkung;Tempo", *rows]))
    refused(source, "unclear .*Bild, Lenkung, Tempo")
    refused(source, r"none of its pictures, such as /far/run 0/0\.png", columns="Lenkung")
    for k in range(8):
        picture(source / f"run {k // 4}/{k % 4}.png", k)
    refused(source, "--actions out", columns="Lenkung")
    assert_walks(imported(source, columns="Lenkung", actions="out"), range(4), range(4, 8))
    # Another run's picture of the same name does not stand in for one that is missing.
    (source / "run 1/3.png").unlink()
    assert_walks(imported(source, columns="Lenkung", actions="out"), range(4), range(4, 7))


@given(
    st.lists(st.integers(1, 60), max_size=12),
    st.sets(st.integers(0, 70), min_size=2, max_size=8),
    st.integers(0, 100),
)
def test_commands_in_force_are_those_that_a_fine_clock_would_count(starts, edges, seed):
    starts, edges = np.array([0, *sorted(starts)]), np.array(sorted(edges))
    commands = np.random.default_rng(seed).integers(3, size=len(starts))
    ticks = np.array([commands[starts <= tick][-1] for tick in range(edges[-1])])
    steps = np.split(ticks, edges)[1:-1]
    vectors = in_force(starts / 8, commands[:, None].astype(np.float32), edges / 8)
    assert_allclose(vectors[:, 0], [step.mean() for step in steps], 1e-6)
    numbers = in_force(starts / 8, commands, edges / 8)
    assert numbers.tolist() == [np.bincount(step).argmax() for step in steps]


def test_jitter_and_uneven_key_presses_are_hardly_ever_pauses():
    rng = np.random.default_rng(0)
    jittered = np.arange(500) / 20 + rng.uniform(-0.01, 0.01, 500)
    assert not pauses(jittered, str)
    assert len(pauses(rng.exponential(size=5000).cumsum(), str)) <= 5
    assert nearest_frames(jittered, 5).tolist() == list(range(0, 500, 4))
