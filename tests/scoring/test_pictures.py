import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from worldclone.data.protocol import frame_errors
from worldclone.scoring.pictures import psnr, ssim

WANG = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}


@given(st.integers(11, 70), st.integers(11, 70), st.integers(0, 250), st.integers(2, 120))
def test_psnr_and_ssim_are_those_of_scikit_image(height, width, level, noise):
    rng = np.random.default_rng(noise)
    true = level + rng.normal(0, 2, (5, height, width, 3)).cumsum(1)
    true, guess = (x.clip(0, 255).astype(np.uint8) for x in (true, rng.normal(true, noise)))
    pairs = list(zip(true, guess, strict=True))
    expected = [structural_similarity(*pair, **WANG) for pair in pairs]
    assert ssim(guess, true) == pytest.approx(expected, abs=1e-4)
    expected = [peak_signal_noise_ratio(*pair) for pair in pairs]
    assert psnr(frame_errors(guess, true)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("size", [(1, 1), (4, 30)])
def test_frames_smaller_than_the_window_have_an_ssim(size):
    grey = np.full((2, *size, 3), 100, np.uint8)
    luminance = (2 * 100 * 50 + 2.55**2) / (100**2 + 50**2 + 2.55**2)
    assert ssim(grey[0] // 2, grey) == pytest.approx([luminance] * 2, abs=1e-4)
