import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from worldclone import InputError
from worldclone.data.toml import MAX_CONFIG_BYTES
from worldclone.survey.config import SurveyConfig
from worldclone.training.settings import PRESETS, dotted, load_settings

MANUAL = Path(__file__).parents[2] / "docs" / "training.md"
TEXT = "# größer\n[autoencoder]\nlatent = 16\n\n[autoencoder.schedule]\nsteps = 7\n"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_survives_its_own_dump(preset):
    settings = load_settings(preset)
    assert load_settings("tiny", settings.model_dump(mode="json")) == settings


def test_the_paper_preset_has_the_values_of_table_4():
    paper = load_settings("paper")
    first, second = paper.autoencoder.schedule, paper.diffusion.schedule
    assert (first.learning_rate, first.warmup, first.steps) == (5e-4, 1000, 10_000)
    assert (second.warmup, second.steps, second.weight_decay) == (1000, 100_000, 1e-4)
    assert (paper.grwm.slowness, paper.grwm.uniformity, paper.autoencoder.kl) == (0.1, 0.1, 1e-6)
    assert first.optimiser == second.optimiser == "adam"
    assert (first.final_ratio, second.betas) == (0.1, (0.9, 0.99))
    assert (paper.autoencoder.network, paper.autoencoder.cnn.channels) == ("cnn", (256, 512, 512))
    diffusion = paper.diffusion
    assert (diffusion.levels, diffusion.shift, diffusion.prediction) == (1000, 10, "v")
    assert (diffusion.snr_clip, diffusion.snr_decay) == (20, 0.9)
    assert (diffusion.sampling_steps, diffusion.guidance) == (5, 5)


def test_the_paper_preset_has_none_of_the_changes_that_fast_makes():
    paper = load_settings("paper")
    diffusion = paper.diffusion
    assert (diffusion.residual, diffusion.pure_noise_share, diffusion.temperature) == (False, 0, 1)
    assert (diffusion.context_level, diffusion.context_skew, paper.backbone.fourier) == (0, 1, 0)
    assert (paper.autoencoder.norm, paper.grwm.temporal.sees_actions) == ("l1", False)
    assert paper.grwm.decoded == paper.grwm.clip_length


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n")])
def test_a_file_changes_only_the_keys_that_it_names(tmp_path, text):
    (tmp_path / "my.toml").write_bytes(text.encode())
    expected = load_settings("tiny").model_dump()
    expected["autoencoder"]["latent"], expected["autoencoder"]["schedule"]["steps"] = 16, 7
    assert load_settings("tiny", tmp_path / "my.toml").model_dump() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[grwm]\nslownes = 0", "grwm.slownes is not a setting. Did you mean grwm.slowness?"),
        (b"latent = 4", "Did you mean autoencoder.latent?"),
        (b"[difusion]\nshift = 4", "Did you mean diffusion?"),
        (b"[direct]\nsteps = 4", "Did you mean direct.schedule.steps?"),
        (b"[autoencoder]\nlatent = 0", "autoencoder.latent: Input should be greater than 0"),
        (b"[grwm]\nslowness = nan", "grwm.slowness: Input should be a finite number"),
        (b"[backbone]\nheads = 5", "5 heads do not divide"),
        (b"[diffusion]\nlevels = 3", "must fit in 3 levels"),
        (b"grwm = 3", "grwm: Input should be a valid dictionary"),
        (b"[grwm\n", "line 1"),
        (TEXT.encode("utf-16"), "UTF-8"),
        pytest.param(b"#" * (MAX_CONFIG_BYTES + 1), "longer than", id="huge"),
        (None, "cannot be read"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    if content is not None:
        (tmp_path / "my.toml").write_bytes(content)
    with pytest.raises(InputError, match=r"my\.toml: .*" + re.escape(message)):
        load_settings("tiny", tmp_path / "my.toml")


@given(st.text("abcdefghijklmnopqrstuvwxyz_. ", max_size=12).map("x{}".format))
def test_no_unknown_key_passes(key):
    with pytest.raises(InputError, match="is not a setting"):
        load_settings("tiny", {"grwm": {"temporal": {key: 1}}})


def test_the_manual_names_every_latent_setting_and_its_example_loads(tmp_path):
    def names(table):
        for key, value in table.items():
            yield from names(value) if isinstance(value, dict) else [key]

    manual, settings = MANUAL.read_text("utf-8"), load_settings().model_dump()
    for table in ("autoencoder", "vae", "grwm", "backbone", "diffusion", "direct"):
        assert [name for name in names(settings[table]) if f"{name}`" not in manual] == []
    (tmp_path / "my.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    assert load_settings("fast", tmp_path / "my.toml") != load_settings("fast")


def test_the_manual_names_every_setting_of_the_survey():
    manual = "".join(
        (MANUAL.parent / page).read_text("utf-8") for page in ("survey.md", "momentum.md")
    )
    keys = [key.rpartition(".")[2] for key in dotted(SurveyConfig().model_dump())]
    assert [key for key in keys if f"`{key}`" not in manual] == []
