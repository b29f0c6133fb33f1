"""The manual's Python examples run as they stand."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/navigation.md"])
def test_example(page, maze_data, survey_path, tmp_path, monkeypatch):
    shutil.copytree(maze_data.path, tmp_path / "data/test")
    shutil.copytree(survey_path, tmp_path / "runs/maze")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1], names)
    name, shape = ("picture", (256, 256)) if "navigation" in page else ("future", (48, 32, 32))
    assert names[name].shape == (1, *shape, 3)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
