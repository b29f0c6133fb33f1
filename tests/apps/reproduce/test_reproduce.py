import json
import shutil
import signal
from functools import partial

import pytest
import torch

from worldclone import InputError, evaluate, load, reproduce
from worldclone.apps.reproduce import store, work
from worldclone.apps.reproduce.budget import load_budget
from worldclone.apps.reproduce.claims import load_claims
from worldclone.apps.reproduce.experiments import EXPERIMENTS, Contender, Setup
from worldclone.apps.reproduce.findings import FIGURES
from worldclone.apps.reproduce.runner import run_stages
from worldclone.apps.reproduce.stages import Stage, plan
from worldclone.cli import main
from worldclone.survey.errors import NoSurvey
from worldclone.training.data.sampler import Clips
from worldclone.training.settings import PRESETS, load_settings

BUDGET = {"worlds": ["maze3"] * 3, "size": 16, "episodes": 3, "steps": 40, "seeds": 1}
BUDGET |= {"held_out_episodes": 3, "horizon": 8, "long_steps": 100, "windows": 4}
CONFIG = {table: {"schedule": {"steps": 4}} for table in ("autoencoder", "diffusion")}
small = partial(reproduce, preset="tiny", budget=BUDGET, config=CONFIG, jobs=1)


def setup_of(folder, preset="tiny", budget=BUDGET, config=CONFIG):
    settings = load_settings(preset, config).model_dump(mode="json")
    return Setup(folder, preset, load_budget(preset, budget), settings)


def perform(setup, stages):
    with store.claim(setup):
        return [stage.name for stage in run_stages(setup, stages, 1)]


@pytest.mark.parametrize("preset", PRESETS)
def test_the_plan_has_every_figure_that_a_claim_needs(tmp_path, preset):
    setup = setup_of(tmp_path, preset, None, None)
    planned = {name: {stage.name for stage in plan(setup, [name])} for name in EXPERIMENTS}
    for claim in load_claims():
        for case in claim.cases:
            assert (case.above, case.below) != (None, None)
            for side in case.sides():
                name = setup.stage_name(side, 0, FIGURES[case.figure].measure)
                assert side.method in ("truth", "mean-frame") or name in planned[claim.experiment]


def test_stages_are_shared_and_the_main_ones_come_first(tmp_path):
    setup = setup_of(tmp_path, "fast", None, {"autoencoder": {"latent": 32}})
    stages = plan(setup, EXPERIMENTS)
    names = [stage.name for stage in stages]
    assert len(set(names)) == len(names)
    assert all(names.index(n.name) < i for i, stage in enumerate(stages) for n in stage.needs)
    clones = [name.removesuffix("/clone") for name in names if name.endswith("/clone")]
    # Three worlds of eight, the oracle under df, four more seeds, five ablations, six sizes.
    assert len(clones) == 24 + 1 + 4 + 5 + 6
    order = ["M9x9/grwm-df-seed0", "MC/survey-motion-seed0", "M9x9/vae-df-seed2", "MC/vae-vd-seed0"]
    assert [name for name in clones if name in order] == order
    assert "latent-128" in clones[-1]
    windows = {stage.name: stage.settings.get("windows") for stage in stages}
    assert [windows[f"M3x3/{m}-df-seed0/rollouts"] for m in ("vae", "oracle")] == [2000, 200]


def test_the_paper_preset_weighs_minecraft_as_table_4_does(tmp_path):
    setup = setup_of(tmp_path, "paper", None, None)
    weights = [setup.training(Contender(w, "grwm"))["grwm"]["slowness"] for w in ("M9x9", "MC")]
    assert weights == pytest.approx([0.1, 0.01])


def test_experiments_run_resume_and_refuse_other_settings(tmp_path):
    out = tmp_path / "out"
    first = small("control", out)["experiments"]
    assert first["control"]["complete"]
    assert not first["pairs"]["complete"]
    assert first["pairs"]["claims"][0]["verdict"] == "not run"
    assert json.loads((out / "results/control.json").read_text()) == first["control"]
    clones = out / "stages/M9x9"
    grwm = load(clones / "grwm-df-control-seed0/clone").info.settings["grwm"]
    assert grwm["slowness"] == grwm["uniformity"] == 0
    stages, (case, _) = first["control"]["stages"], first["control"]["claims"][0]["cases"]
    full, control = (stages[f"M9x9/grwm-df-{v}seed0/rollouts"]["mean"] for v in ("", "control-"))
    assert case["ratio"] == pytest.approx(full / control)
    protocol = {"horizon": 8, "windows": 4, "long_rollouts": 0, "probe_frames": 0}
    clone, held_out = clones / "grwm-df-seed0/clone", clones / "held-out/episodes"
    evaluated = evaluate(clone, held_out, replay_frames=0, **protocol)
    assert evaluated["clones"][0]["rollout_mse"]["mean"] == pytest.approx(full)

    kept = (clones / "vae-df-seed0/clone/clone.safetensors").stat().st_mtime_ns
    shutil.rmtree(clones / "grwm-df-control-seed0")
    wanted = ("M9x9/vae-sd-seed0/clone", "M9x9/long-walks", "M9x9/vae-df-seed0/long", "M9x9/views")
    perform(setup_of(out), [s for s in plan(setup_of(out), EXPERIMENTS) if s.name in wanted])
    again = small("control", out)["experiments"]
    assert again["control"] == first["control"]
    assert (clones / "vae-df-seed0/clone/clone.safetensors").stat().st_mtime_ns == kept
    codecs = [load(clones / f"vae-{d}-seed0/clone").codec.parameters() for d in ("df", "sd")]
    assert all(map(torch.equal, *codecs))
    truth = again["long"]["stages"]["M9x9/long-walks"]
    assert truth["error"] == [0, 0]
    assert min(again["long"]["stages"]["M9x9/vae-df-seed0/long"]["error"]) > 0
    page = (out / "report.html").read_text()
    assert "vae at step 100" in page
    assert "from a high angle" in page

    with pytest.raises(InputError, match="windows was 4 and is now 5"):
        small("worlds", out, budget=BUDGET | {"windows": 5})
    with pytest.raises(InputError, match=r"grwm.pairs was all and is now adjacent"):
        small("control", out, config=CONFIG | {"grwm": {"pairs": "adjacent"}})
    more = small("control", out, budget=BUDGET | {"seeds": 2}, dry_run=True)
    assert all("seed1" in stage["name"] for stage in more["stages"] if not stage["finished"])


def test_a_survey_that_finds_no_map_is_a_result_and_misses_its_target(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise InputError("data", "no map", "") from NoSurvey("<b>nothing</b> matches")

    setup = setup_of(tmp_path)
    monkeypatch.setattr(work, "train", refuse)
    stages = {stage.name: stage for stage in plan(setup, ["fidelity"])}
    survey, grwm = (stages[f"MC/{name}-seed0/rollouts"] for name in ("survey-motion", "grwm-df"))
    result = {"per_window": [0.1, 0.2], "per_step": [0.15] * 8}
    known = Stage(grwm.name, lambda _: result, grwm.settings, 0)
    perform(setup, [*survey.needs[0].needs, *survey.needs, survey, known])
    target = small(out=tmp_path, report=True)["experiments"]["fidelity"]["claims"][-1]
    assert (target["verdict"], target["cases"][0]["ours"]) == ("did not hold", "failed ÷ 0.150")
    assert "&lt;b&gt;nothing&lt;/b&gt; matches" in (tmp_path / "report.html").read_text()
    assert "| failed ÷ 0.150 |  | < 0.2 | did not hold |" in (tmp_path / "claims.md").read_text()


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_stopped_stage_leaves_nothing_and_is_run_again(tmp_path, error):
    def stop(out):
        (out / "half").touch()
        raise error

    setup = setup_of(tmp_path)
    broken, other = Stage("a", stop, {}, 1), Stage("c", lambda _: {}, {}, 1)
    with pytest.raises(error):
        perform(setup, [broken, Stage("b", lambda *_: {}, {}, 1, (broken,)), other])
    finished = [path.name for path in tmp_path.glob("stages/*")]
    assert finished == (["c"] if error is RuntimeError else [])
    assert perform(setup, [Stage("a", lambda _: {}, {}, 1)]) == ["a"]
    assert not list(tmp_path.rglob("half"))


def test_a_half_trained_clone_is_continued(tmp_path, monkeypatch):
    def draw(*arguments):
        if len(draws) == 6:
            draws.append("stopped")
            signal.raise_signal(signal.SIGINT)
        draws.append("drawn")
        return real(*arguments)

    real, draws, setup = Clips.draw, [], setup_of(tmp_path)
    monkeypatch.setattr(Clips, "draw", draw)
    clone = next(s for s in plan(setup, ["control"]) if s.name == "M9x9/vae-df-seed0/clone")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        perform(setup, [*clone.needs, clone])
    signal.signal(signal.SIGINT, handler)
    assert not setup.path(clone.name).exists()
    assert perform(setup, [clone]) == [clone.name]
    assert draws.count("drawn") == 4 + 4
    assert "Continuing 'dynamics' from step 3" in (setup.path(clone.name) / "log.txt").read_text()
    assert not list((tmp_path / store.WORKSHOP).iterdir())


def test_a_folder_in_use_or_of_other_things_is_refused(tmp_path):
    with store.claim(setup_of(tmp_path / "busy")), pytest.raises(InputError, match="another com"):
        small(out=tmp_path / "busy")
    with pytest.raises(InputError, match="already exists"):
        small(out=tmp_path)
    with pytest.raises(InputError, match="no reproduction"):
        small(out=tmp_path / "new", report=True)
    assert [path.name for path in tmp_path.iterdir()] == ["busy"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 2", "Did you mean seeds"),
        ("seeds = 0", "seeds: Input should be greater"),
        ("seeds: 2", "Save it as TOML"),
        ("horizon = 500", "shorter than a rollout"),
        ('worlds = ["maze3", "maze8", "village"]', "neither a world"),
    ],
)
def test_a_bad_budget_is_named(tmp_path, text, message):
    (tmp_path / "budget.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_budget("fast", tmp_path / "budget.toml")


def test_a_dry_run_lists_the_stages_and_writes_nothing(tmp_path, capsys):
    (tmp_path / "budget.toml").write_bytes(b"\xef\xbb\xbf\r\nseeds = 4\r\n")
    options = ["--out", str(tmp_path / "out"), "--budget", str(tmp_path / "budget.toml")]
    with pytest.raises(SystemExit, match="0"):
        main(["reproduce", "probes,worlds", "--dry-run", *options])
    listed = capsys.readouterr().out
    assert " min  M9x9/grwm-df-seed3/latents" in listed
    assert "core-minutes" in listed
    assert "rollouts" not in listed
    assert not (tmp_path / "out").exists()
