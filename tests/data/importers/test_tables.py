"""`actions.csv` beside numbered pictures. Picture k is a grey of k."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

from worldclone.data.importers.tables.log import take_beside
from worldclone.data.importers.tables.text import read_table
from worldclone.data.importers.take import Options, sliced

NAMES = ["turn left", "forward", "right"] * 4


def read(path, **options):
    table = read_table(path, options := Options(**options))
    return take_beside(path, table, options, sliced(np.zeros((len(table.rows), 1, 1))))


@pytest.fixture
def episode(source):
    def episode(text, pictures=4, name="{}.png", encoding="utf-8"):
        for k in range(pictures):
            Image.new("L", (4, 4), k).save(source / name.format(k))
        (source / "actions.csv").write_text(text, encoding)
        return source

    return episode


def walks(data):
    return [(e.frames[:, 0, 0, 0].tolist(), e.actions.tolist()) for e in data]


@given(
    st.sampled_from([NAMES, ["2", "0", "1.0"]]),
    st.sampled_from([",", ";", "\t", "|", ", "]),
    st.sampled_from(["", "\ufeff", "Actions\n", "Walk 3: the action log, by day\n\n", "# a,b\n"]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from([str, str.upper, '"{}"'.format]),
    st.permutations([0, 1, 2]),
    st.integers(1, 3),
    st.booleans(),
    st.sampled_from(["frame", "Time (ms)"]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    tmp_path_factory, cells, separator, title, end, style, order, width, backwards, counter
):
    columns = [column for column in order if column < width]
    rows = [[cell, str(t), "0.5"] for t, cell in enumerate(cells)]
    rows = [["action", counter, "reward"], *(rows[::-1] if backwards and width > 1 else rows)]
    lines = [separator.join(style(row[column]) for column in columns) for row in rows]
    path = tmp_path_factory.getbasetemp() / "actions.csv"
    path.write_bytes((title + end.join([*lines, separator * (width - 1), ""])).encode())
    assert read(path).actions[:, 0].tolist() == (NAMES if cells is NAMES else [2, 0, 1])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1\n0\n", [[1], [0]]),
        ("w\na\nw\n", [["w"], ["a"], ["w"]]),
        ("action_10,action_2\n−1,2\n", [[2, -1]]),
        ("frame action\n0 4\n1 5\n", [[4], [5]]),
        ("# frame,action\n0,4\n1,5\n", [[4], [5]]),
        ("action_x;action_y\n0,5;-1\n1e-1;,25\n", [[0.5, -1], [0.1, 0.25]]),
        ("throttle,steering\n1,-0.5\n", [[-0.5, 1]]),
        ("W,A,S,D\n1,0,0,0\n1,1,0,0\n0,0,0,0\n", [["w"], ["a+w"], ["none"]]),
        ("left,right\nTrue,False\nFALSE,TRUE\n", [["left"], ["right"]]),
        ("action\n0,5\n-0,25\n1\n", [[0.5], [-0.25], [1]]),
        ('frame,action\n0,"[0.1, 0.5]"\n1,[1 -2.]\n2,"(0,5)"\n', [[0.1, 0.5], [1, -2], [0, 5]]),
        ('t,action\n0,"array([1., 2.], dtype=float32)"\n1,"tensor([3., 4.])"\n', [[1, 2], [3, 4]]),
        ("action\n[0.1, 0.5]\n", [[0.1, 0.5]]),
        ("action\nmove(1)\nturn(1)\n", [["move(1)"], ["turn(1)"]]),
        ("frame,action\n0.067,2\n0,0\n0.1,3\n0.033,1\n", [[0], [1], [2], [3]]),
        ("frame,action\n0,0\n33,1\n67,2\n100,3\n", [[0], [1], [2], [3]]),
        ("time,action\n2024-05-01 10:00:01,1\n2024-05-01T10:00:00,0\n", [[0], [1]]),
        ("time,action\n10:00.5,1\n9:59.5,0\n", [[0], [1]]),
        ('time,action\n"1,000.5",1\n999.5,0\n"1.001,5",2\n', [[0], [1], [2]]),
        ("time,action\n2,3\n2,2\n1,1\n1,0\n", [[0], [1], [2], [3]]),
    ],
)
def test_other_tables(tmp_path, text, values):
    (tmp_path / "actions.csv").write_text(text, "utf-8")
    take = read(tmp_path / "actions.csv")
    assert (take.actions.tolist(), take.cuts) == (values, [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("frame,action\n", "no rows below its header"),
        ("steering\n0.5\n(0.25)\n1\n", r"line 3: its steering is '\(0.25\)', not a number"),
        ("time,action\n01/02/2024 10:00,1\n", "line 2: .* not a number or an ISO date"),
        ('action\n"[1, 2]"\n[3]\n', "line 3: its action has 1 numbers, and earlier ones 2"),
    ],
)
def test_what_is_ambiguous_or_empty_is_named(episode, refused, text, words):
    refused(episode(text), words)


def test_four_key_columns_give_three_different_actions(episode, imported):
    header = "frame,action_w,action_a,action_s,action_d\n"
    data = imported(episode(header + "0,1,0,0,0\n1,0,1,0,0\n2,0,0,0,1\n"))
    assert [data.action_names[action] for action in data.actions[0]] == ["w", "a", "d"]


@pytest.mark.parametrize(
    "header",
    [
        "action_time,action_code",
        "action_taken,action_log_prob",
        "action,action_1",
        "speed,steering",
        "action,action",
    ],
)
def test_unclear_columns_are_asked_for(episode, refused, imported, header):
    source = episode(header + "\n0.5,7\n1.5,8\n2.5,7\n")
    refused(source, rf"unclear .*\({header.replace(',', ', ')}\).*--columns")
    second = header.split(",")[1]
    if header == "action,action":
        refused(source, "2 columns named 'action'", columns=second)
    else:
        assert imported(source, columns=second.upper()).actions[0].tolist() == [7, 8, 7]


def test_the_import_says_which_columns_it_used(episode, imported, refused, capsys):
    source = episode("step,action,mouse_dx\n0,1,0.5\n1,2,0\n2,1,-1\n")
    assert imported(source).actions[0].tolist() == [1, 2, 1]
    assert "Action: action. Order: step. Not used: mouse_dx." in capsys.readouterr().err
    both = imported(source, columns=["mouse_dx", "action"])
    assert both.actions[0].tolist() == [[0.5, 1], [0, 2], [-1, 1]]
    assert both.source["action_parts"] == ["mouse_dx", "action"]
    refused(source, "no columns named 'mouse'.*step, action, mouse_dx", columns="mouse")


def test_columns_without_a_header_go_by_their_places(episode, imported, refused):
    source = episode("0,left\n1,right\n2,left\n")
    refused(source, r"unclear .*\(1, 2\)")
    assert imported(source, columns="2").actions[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("direction", [1, -1])
def test_rows_go_by_their_times_and_are_cut_at_a_pause(episode, imported, direction):
    rows = [f"{k / 10 + 5 * (k > 3)},{k}" for k in range(7)][::direction]
    data = imported(episode("\n".join(["timestamp,action", *rows]), 7), actions="out")
    assert walks(data) == [([0, 1, 2, 3], [0, 1, 2]), ([4, 5, 6], [4, 5])]
    assert "5.1 s before line" in (data.path / "cuts.csv").read_text()


def test_walks_that_each_start_their_clock_are_not_shuffled_together(episode, imported):
    rows = [f"{k % 6 / 10 + k // 6 / 100},{k}" for k in range(12)]
    data = imported(episode("\n".join(["time,action", *rows]), 12), actions="out")
    assert walks(data) == [([*range(k, k + 6)], [*range(k, k + 5)]) for k in (0, 6)]


def test_durations_are_not_taken_for_times(episode, refused):
    rows = [f"{time},1" for time in (0.1, 0.31, 0.11, 0.3, 0.12, 0.9, 0.2, 0.105)]
    refused(episode("\n".join(["time,action", *rows]), 9), "times neither rise.*durations")


def test_a_column_of_episodes_cuts_and_may_leave_their_last_actions_blank(episode, imported):
    text = "episode,step,action\na,0,5\na,1,6\na,2,\nb,0,7\nb,1,\n"
    assert walks(imported(episode(text, 5))) == [([0, 1, 2], [5, 6]), ([3, 4], [7])]


@pytest.mark.parametrize(
    ("named", "options", "frames", "actions"),
    [
        (range(11), {}, range(12), range(11)),
        (range(1, 12), {}, range(12), range(1, 12)),
        (range(12), {"actions": "out"}, range(12), range(11)),
        (range(8, 12), {"actions": "into"}, range(8, 12), range(9, 12)),
    ],
)
def test_rows_are_matched_with_pictures_by_name(episode, imported, named, options, frames, actions):
    rows = sorted(f"{k}.png,{k}" for k in named)
    data = imported(episode("\n".join(["frame,action", *rows]), 12), **options)
    assert walks(data) == [(list(frames), list(actions))]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_then_read(episode, imported, refused, encoding):
    source = episode("frame;action\n0;zurück\n1;vorwärts\n2;zurück\n", encoding=encoding)
    refused(source, "its encoding is not UTF-8.*--encoding")
    assert imported(source, encoding=encoding).action_names == ["vorwärts", "zurück"]
    refused(source, "'base64' is unknown", encoding="base64")


def test_a_rate_averages_vectors_and_keeps_the_longest_number(episode, imported, refused):
    rows = [f"{100 * k},{k + 0.5},{(4, 5, 5, 7, 6, 7, 0)[k]}" for k in range(7)]
    source = episode("\n".join(["time_ms,steering,gear", *rows]), 7)
    options = {"actions": "out", "rate": 10 / 3}
    assert walks(imported(source, columns="gear", **options)) == [([0, 3, 6], [5, 7])]
    assert_allclose(imported(source, columns="steering", **options).actions[0], [[1.5], [4.5]])
    refused(
        source, "10 frames a second, fewer than --rate 30", actions="out", rate=30, columns="gear"
    )
    refused(source, "0 is not allowed", rate=0)
    refused(episode("action\n" + "1\n" * 6, 7), "it has no times", rate=5)
