import json
import re
from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from worldclone import InputError, evaluate
from worldclone.evaluation.maps import discovered_maps
from worldclone.scoring.heldout import HeldOut
from worldclone.simulation.alignment import Similarity

QUICK = {"context": 2, "horizon": 1, "long_rollouts": 0, "probe_frames": 0}


def picture(encoded):
    return Image.open(BytesIO(b64decode(encoded)))


def test_the_report_stands_alone_and_shows_what_was_measured(toy, tmp_path):
    data = toy.recording([70] * 3, "<i>data")
    clones = [toy.clone("vae", good_steps=0), toy.clone(notes={"reason": "<script>it held"})]
    results = evaluate(clones, data, out=tmp_path / "out", windows=9)
    assert json.loads((tmp_path / "out/results.json").read_text()) == results

    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;it held" in page
    assert not re.search(r'<script|<i>|<link|url\(|src="(?!data:)', page)
    for words in ("≥ 56", "Probe MSE", "The true map", "Latent clusters of vae", "orst for vae"):
        assert words in page

    episode, start = map(int, re.search(r"episode (\d+), context from frame (\d+)", page).groups())
    shown = picture(re.search(r'base64,([^"]+)" alt="Step 48"', page)[1])
    frames = data[episode].frames[start:]
    np.testing.assert_array_equal(shown, np.concatenate(frames[[62, 14, 62]]))
    assert picture(re.search(r'base64,([^"]+)" alt="The rollouts', page)[1]).n_frames > 10


def test_what_training_found_is_labelled_and_rounded(toy, tmp_path):
    motions = [{"ahead": -0.999, "left": 1e-4, "turn_degrees": -19.987}]
    figures = {"rollout_mse": 0.00123456, "windows": 31}
    notes = {"survey": {"motions": motions, "placed": 0.98765}, "held_out": figures}
    evaluate(toy.clone(notes=notes, sure=0.5), toy.recording([9]), out=tmp_path, **QUICK)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Confidence is how sure" in page
    section = page.partition("The clones</h2>")[2]
    for words in (">1.00 steps back, turns 20.0° right<", ">98.8%<", ">0.00123<", "On 31 windows"):
        assert words in section
    assert "{" not in section


def test_a_discovered_map_lands_on_the_true_one(toy):
    # The toy's true x is 3 − x / 4 and its y is 1 + y / 4. Both maps get the same one pillar.
    rows = ["#" * 10, *["#........#"] * 5, "#......#.#", "#........#", "#........#", "#" * 10]
    source = {"plan": {"rows": rows, "origin": [0.875, 0.625], "cell": 0.25}}
    clone = toy.clone()
    held = HeldOut(toy.recording([1], source=source), [clone.info.size])
    chart = clone.dynamics.chart()
    chart.free[3, 2] = False
    maps = discovered_maps(chart, held, Similarity(-0.25, 3 + 1j, mirrored=True))
    true, found, _ = (np.array(Image.open(BytesIO(png)).convert("L")) for png in maps.values())
    inside = np.s_[len(true) // 6 : -len(true) // 6, len(true) // 6 : -len(true) // 6]
    walls = [(abs(image[inside] - 215.0) < 3) for image in (true, found)]
    assert (walls[0] & walls[1]).sum() > 0.7 * (walls[0] | walls[1]).sum() > 0


def test_a_second_run_replaces_its_own_files_only(toy, tmp_path):
    data, out = toy.recording([9], poses=False), tmp_path / "out"
    evaluate(toy.clone(), data, out=out, **QUICK)
    (out / "notes.txt").write_text("mine")
    evaluate(toy.clone("vae"), data, out=out, **QUICK)
    assert json.loads((out / "results.json").read_text())["clones"][0]["name"] == "vae"
    assert {path.name for path in out.iterdir()} == {"notes.txt", "report.html", "results.json"}


@pytest.mark.parametrize("name", ["report.html", "results.json"])
def test_a_strangers_file_stops_it(toy, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="did not write it"):
        evaluate(toy.clone(), toy.recording([9]), out=tmp_path, **QUICK)
    assert (tmp_path / name).read_text() == "mine"
