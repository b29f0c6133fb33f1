from hypothesis import given
from hypothesis import strategies as st

from worldclone.training.data.split import checked_pieces, held_out_cuts

LENGTHS = st.lists(st.integers(0, 20) | st.integers(0, 30_000), min_size=1, max_size=40)


@given(LENGTHS, st.floats(0, 0.9))
def test_the_share_is_met_to_within_a_window_and_never_passed(lengths, share):
    cuts = held_out_cuts(lengths, share)
    held = sum(lengths[index] - cut for index, cut in cuts.items())
    assert share * sum(lengths) - 63 < held <= share * sum(lengths)
    pieces = [(i, *piece) for i, own in checked_pieces(cuts, lengths).items() for piece in own]
    assert bool(pieces) == bool(cuts)
    assert all(cuts[i] <= first < last <= min(lengths[i], first + 256) for i, first, last in pieces)


def test_one_long_log_and_many_short_episodes_both_give_a_tenth():
    assert held_out_cuts([29_000], None) == {0: 26_100}
    assert len(checked_pieces({0: 26_100}, [29_000])[0]) == 12
    assert list(held_out_cuts([5] * 1000, None).values()) == [0] * 100
    assert len(held_out_cuts([256] * 1000, None)) == 12
