import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import worldclone
from worldclone.cli import main
from worldclone.data.opening import as_recording

FRAMES = np.random.default_rng(0).integers(256, size=(12, 6, 10, 3), dtype=np.uint8)
NAMES = ["turn left", "forward", "right"] * 4
NUMBERS = np.array([2, 0, 1] * 4)
SHEET = "frame,action\n" + "".join(f"{t},{name}\n" for t, name in enumerate(NAMES[:11]))


def write_pictures(folder, name="{}.png", sheet=SHEET):
    for t, frame in enumerate(FRAMES):
        path = folder / name.format(t)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame).save(path)
    (folder / "actions.csv").write_text(sheet)
    return folder


def test_pictures_and_videos_give_the_same_episodes(source, imported, film, capsys):
    write_pictures(source / "walk 1")
    write_pictures(source / "walk 2", "frames/Shot_{:04d}.BMP")
    write_pictures(source / "walk 3", "{0}.{0}5.png")
    for name, file in (("walk 4", "view.mp4"), ("walk 10", "VIEW.MKV")):
        (source / name).mkdir()
        film(source / name / file, FRAMES)
        (source / name / "Actions.CSV").write_text(SHEET.upper())
    for stray in ("walk 1/._3.png", "walk 1/Thumbs.db", "walk 1/cover.png", "__MACOSX/1.png"):
        (source / stray).parent.mkdir(exist_ok=True)
        (source / stray).write_text("stray")
    (source / "notes").mkdir()
    data = imported(source)
    assert_array_equal([episode.frames for episode in data], [FRAMES] * 5)
    assert_array_equal(data.actions, [NUMBERS[:11]] * 5)
    assert worldclone.Recording(data.path).action_names == ["forward", "right", "turn left"]
    assert "notes: it holds neither frames nor actions.csv" in capsys.readouterr().err
    alone = imported(source / "walk 4", names="Right, turn left,noop,forward")
    assert_array_equal(alone.actions[0][:3], [1, 3, 0])
    with pytest.raises(worldclone.InputError, match=r"folders format.*worldclone import"):
        as_recording(source)


def test_videos_may_lie_side_by_side(source, imported, refused, film):
    for name in ("a", "b"):
        film(source / f"{name}.mp4", FRAMES)
    (source / "a.csv").write_text(SHEET)
    refused(source, r"b\.mp4: there is no b\.csv")
    (source / "b.csv").write_text(SHEET)
    assert len(imported(source)) == 2


@pytest.mark.parametrize(
    ("cells", "options", "first"),
    [
        (["", *NAMES[1:]], {}, 1),
        ([*NAMES[:11], "NaN"], {}, 0),
        (NAMES, {"actions": "into"}, 1),
        (NAMES, {"actions": "out"}, 0),
    ],
)
def test_equal_counts_follow_the_blank_cell_or_the_option(source, imported, cells, options, first):
    write_pictures(source, sheet="t,action\n" + "".join(f"0,{cell}\n" for cell in cells))
    assert_array_equal(imported(source, **options).actions[0], NUMBERS[first:][:11])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("actions.csv", b"", "csv: it is empty"),
        ("actions.csv", b"frame,score\n0,3\n", r"unclear .*\(frame, score\).*--columns"),
        ("actions.csv", SHEET.encode("utf-16"), "encoding is not UTF-8.*--encoding"),
        ("actions.csv", SHEET.replace("4,forward\n", "").encode(), "line 6: .* follows a gap"),
        ("actions.csv", SHEET.replace("4,", "3,").encode(), "line 6: frame 3 comes twice"),
        ("actions.csv", SHEET.replace("4,forward", "4,").encode(), "action 4 .* is blank"),
        ("actions.csv", SHEET.replace("4,forward", "4,0,5").encode(), "line 6: it has 3 cells"),
        ("actions.csv", b"action\n1\n1O\n2\n", "line 3: the action '1O' stands among numbers"),
        ("actions.csv", (SHEET + "11,right").encode(), "--actions out"),
        ("actions.csv", b"action\nleft\n#REF!\n", "line 3: '#REF!' is not an action"),
        ("actions.csv", None, "frames but no actions.csv"),
        ("5.png", None, r"6\.png: it does not follow on 4\.png"),
        ("05.png", b"", "it has the number of"),
        ("5.png", b"", r"5\.png: it is not a readable picture"),
        ("5.png", Image.new("RGB", (9, 6)), r"5\.png: it has frames of 6×9"),
        ("5.png", Image.new("I;16", (10, 6)), "more than 8 bits"),
        ("5.png", Image.new("1", (5000, 1)), "4096 pixels"),
        ("depth_5.png", b"", "several kinds of frames .*--camera"),
    ],
)
def test_a_bad_episode_is_refused_by_file_and_cause(source, refused, name, content, words):
    write_pictures(source / "a")
    path = write_pictures(source / "b") / name
    path.unlink(missing_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        content.save(path)
    refused(source, words)


@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_cut_video_is_refused(source, refused, film, options, share):
    film(source / "view.mp4", FRAMES, **options)
    whole = (source / "view.mp4").read_bytes()
    (source / "view.mp4").write_bytes(whole[: int(len(whole) * share)])
    (source / "actions.csv").write_text(SHEET)
    refused(source, r"view\.mp4: it is not a readable video")


def test_the_manuals_walk_through_runs_from_videos_to_a_clone(tmp_path, monkeypatch, capsys):
    manual = (Path(__file__).parents[3] / "docs/importing.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    for line in re.search(r"```sh\n(.*?)```", manual, re.DOTALL)[1].splitlines():
        with pytest.raises(SystemExit, match=r"^0$"):
            main(shlex.split(line)[1:])
    assert "actions aligned: yes" in capsys.readouterr().out
    assert worldclone.load("runs/mine").info.action_names == ["forward", "left", "right"]
    assert Path("mine.gif").exists()
