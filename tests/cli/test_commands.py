import io
import json
import re
import shlex
import subprocess
import sys
from inspect import Parameter, signature
from pathlib import Path

import pytest
from rich.console import Console

import worldclone
from worldclone.cli import main
from worldclone.cli.commands import COMMANDS

MANUAL = Path(__file__).parents[2] / "docs/commands.md"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """A command line → its status, output and errors, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_manuals_example_runs_from_a_world_to_a_film(run):
    example = re.search(r"```sh\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)[1]
    outputs = []
    for line in example.splitlines():
        status, out, errors = run(line.removeprefix("worldclone "))
        assert status == 0, errors
        outputs.append(out)
    for words in (
        "episodes: 8",
        "method: grwm",
        "With shuffled actions",
        "grwm: Grade: ",
        "SSIM",
        "Rollout MSE",
        "report.html",
        "walk.mp4",
    ):
        assert words in "".join(outputs)

    clone = json.loads(run("inspect runs/grwm/clone.safetensors --json")[1])
    assert (clone["preset"], clone["size"], clone["training_episodes"]) == ("tiny", [16, 16], 8)
    results = json.loads(run("evaluate runs/grwm --data data/test --json --probe-frames 0")[1])
    saved = json.loads(Path("report/results.json").read_text())
    assert results["clones"][0]["rollout_mse"] == saved["clones"][0]["rollout_mse"]
    assert clone["grade"] == clone["notes"]["grade"] == "unusable"
    assert saved["baselines"]["replay"]["mean"] > 0  # from the data that `train` noted
    status, out, _ = run("evaluate runs/grwm --data data/train")
    assert (status, "only the part that training held out" in out) == (0, True)


def test_inspect_counts_what_the_data_holds(run, toy):
    data = toy.recording([0, 7, 3], "[red]data", poses=False)
    facts = json.loads(run("inspect [red]data --json")[1])
    taken = [action for episode in data for action in episode.actions.tolist()]
    assert facts["actions"] == {str(action): taken.count(action) for action in taken}
    assert (facts["frames"], facts["has_poses"]) == (13, False)
    text = run("inspect [red]data")[1]
    assert "path: [red]data" in text
    assert f"3: {taken.count(3)} ({10 * taken.count(3)}%)" in text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("record maze7 out", "maze7: this is neither a world nor a file"),
        ("record maze3 notes.txt", "notes.txt: it already exists"),
        ("train missing out --method vae", "missing: there is no such folder"),
        ("train held-out out --holdout 1", "Give a share from 0 to 0.9"),
        ("train held-out out --holdout 0", "auto chooses by held-out walks"),
        ("train held-out out --method vea", "Did you mean vae?"),
        ("evaluate missing --data held-out", "missing: there is no such clone"),
        ("rollout notes.txt --data held-out --out a.gif", "notes.txt: it is damaged, or not a"),
        ("import notes.txt out", "notes.txt: it holds no episodes in a known format"),
        ("import held-out notes.txt", "notes.txt: it already exists"),
        ("inspect held-out --sheet a.gif", "Use .png"),
        ("inspect missing", "missing: there is no such file or folder"),
        ("inspect " + "long" * 100, "File name too long"),
        ("demo --out held-out", "held-out: it already exists"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(run, toy, line, words):
    toy.recording([70])
    Path("notes.txt").write_text("mine")
    status, out, errors = run(line)
    assert (status, out, errors.count("\n")) == (2, "", 1)
    assert words in errors
    assert sorted(path.name for path in Path().iterdir()) == ["held-out", "notes.txt"]


def test_a_colour_terminal_gets_a_contact_sheet(run, toy, monkeypatch):
    colour = Console(force_terminal=True, color_system="truecolor", no_color=False)
    monkeypatch.setattr("worldclone.cli.facts.console", colour)
    red, green, blue = toy.recording([9])[0].frames[0, 0, 0]
    assert run("inspect held-out")[1].startswith(f"\x1b[38;2;{red};{green};{blue};")


def test_output_that_its_file_cannot_encode_is_still_written(run, toy, monkeypatch):
    toy.recording([9], "迷路")
    monkeypatch.setattr(sys, "stdout", file := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert run("inspect 迷路")[0] == 0
    assert b"size: 4\xd74" in file.buffer.getvalue()


def test_ctrl_c_is_quiet(run, monkeypatch):
    def interrupted(path, sheet):
        raise KeyboardInterrupt

    monkeypatch.setattr("worldclone.apps.inspect.inspect", interrupted)
    assert run("inspect anything") == (130, "", "")


@pytest.mark.parametrize("name", COMMANDS)
def test_options_have_the_librarys_defaults_and_stand_in_the_manual(name):
    library = signature(getattr(worldclone, COMMANDS[name].__name__)).parameters
    section = MANUAL.read_text(encoding="utf-8").split(f"\n## {name}\n")[1].split("\n## ")[0]
    for key, option in signature(COMMANDS[name]).parameters.items():
        if option.default is not Parameter.empty and key != "as_json":
            assert f"--{key.replace('_', '-')}" in section or f"[{key.upper()}]" in section
            expected = library[key].default
            assert str(option.default) == str(expected), key


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "worldclone", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numba", "numpy"}
    assert all(name in done.stdout for name in COMMANDS)
