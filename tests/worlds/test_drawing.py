import pytest
from hypothesis import given
from hypothesis import strategies as st

from worldclone.data.errors import InputError
from worldclone.worlds.drawing import clean_drawing, read_drawing

CLEAN = "##11#\n#...#\n#.2.#\n#####"


@pytest.mark.parametrize(
    "saved",
    [
        (CLEAN + "\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(".", " ").encode(),
        CLEAN.replace(".", "\N{NO-BREAK SPACE}").encode(),
        ("\n\n    " + CLEAN.replace("\n", " \t\n\n    ")).encode(),
    ],
)
def test_the_way_a_drawing_was_saved_changes_nothing(tmp_path, saved):
    (tmp_path / "maze.txt").write_bytes(saved)
    assert read_drawing(tmp_path / "maze.txt") == CLEAN


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "no floor"),
        (b"###\n###", "no floor"),
        (b"###\n\n#x#\n###", "line 3 holds 'x'"),
        (b"###\n#..#\n###", "line 2 has 4 cells"),
        (b"###\n#..\n###", "open at its edge"),
        (b"#####\n#.#.#\n#####", "2 parts"),
        (b"\x89PNG\r\n", "not UTF-8"),
        pytest.param(b"###\n" + b"#.#\n" * 200 + b"###", "too large", id="tall"),
        pytest.param(b"#" * 2**21, "larger than", id="huge"),
    ],
)
def test_a_bad_drawing_names_the_file_and_the_cause(tmp_path, saved, cause):
    (tmp_path / "maze.txt").write_bytes(saved)
    with pytest.raises(InputError, match=rf"maze\.txt: .*{cause}"):
        read_drawing(tmp_path / "maze.txt")


@given(st.lists(st.text("#1. ", min_size=2, max_size=3), max_size=3), st.text(max_size=1))
def test_any_text_is_refused_or_cleaned_for_good(inside, stray):
    text = "\n".join(["####", *(f"#{row}#" for row in inside), "####"]) + stray
    try:
        cleaned = clean_drawing(text, "text")
    except InputError:
        return
    assert clean_drawing(cleaned, "text") == cleaned
    assert cleaned.count("1") == text.count("1")
