import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from scipy import ndimage

from worldclone.data.errors import InputError
from worldclone.worlds import make_world
from worldclone.worlds.floor import Pose
from worldclone.worlds.minecraft.landscape import Land, Landscape, safe_cells
from worldclone.worlds.minecraft.materials import Body, material_of
from worldclone.worlds.settings import Settings

NAMES = {" ": "air", "#": "stone", "~": "water", "*": "oak_leaves", ",": "poppy", "|": "oak_fence"}


def landscape(grid):
    padded = np.pad(grid, [(1, 1), (1, 1), (0, 0)], "edge").astype(np.uint16)
    return Landscape(Settings("test", size=(8, 8)), Land(padded, [*NAMES.values()], 1))


def from_the_side(*rows):
    """A strip that runs east, drawn as seen from the south."""
    return landscape(
        np.array([[[*NAMES].index(char) for char in row] for row in rows[::-1]]).T[None]
    )


@pytest.mark.parametrize(
    ("rows", "plan"),
    [
        (["   #  ", " ,### ", "######"], "......"),  # stairs, and a flower
        (["    ##", "    ##", "######"], "....##"),  # a step of two
        (["####  ", "####  ", "######"], "....##"),  # a drop of two
        (["####~#", "######"], "....##"),
        (["    | ", "######"], "....##"),
        ([" **###", "      ", "      ", "######"], "......"),  # under leaves and a roof
        (["    * ", "      ", "######"], "....##"),  # no room for the head
    ],
)
def test_where_the_walker_can_go(rows, plan):
    assert from_the_side(*rows).describe()["plan"]["rows"][1] == f"#{plan}#"


def test_the_walker_climbs_and_descends_single_blocks_and_stops_at_the_fence():
    world = from_the_side("   #   ", "  ###  ", "#######")
    world.place(Pose(0.5, 0.5, 0))
    places = np.array([(world.step(0), world.pose)[1][:2] for _ in range(30)])
    ground = np.interp(places[:, 0], np.arange(7) + 0.5, [1, 1, 2, 3, 2, 1, 1])
    assert world.eye_heights(places) == pytest.approx(ground + 1.62)
    assert places[-1, 0] == pytest.approx(6.8)


def test_the_brink_of_a_drop_is_a_wall_even_where_a_way_leads_round():
    ground = np.array([[3, 3, 3], [2, 3, 3], [1, 1, 1]])
    assert safe_cells(ground).tolist() == [[1, 1, 1], [1, 0, 0], [1, 1, 1]]


def test_the_surface_wins_over_a_cave():
    world = from_the_side("###~", "####", "    ", "    ", "####")
    assert world.eye_heights(np.array([[0.5, 0.5]])) == pytest.approx(5 + 1.62)


def test_a_field_without_ground_is_refused():
    with pytest.raises(InputError, match="no ground"):
        from_the_side("~~~", "###")


@given(st.integers(0, 10_000))
@examples(max_examples=15)
def test_in_any_rubble_the_eye_stays_in_the_open(seed):
    rng = np.random.default_rng(seed)
    grid = (np.arange(8) < rng.integers(1, 5, (7, 7, 1))).astype(int)
    grid = np.where(rng.random(grid.shape) < 0.1, rng.integers(0, 6, grid.shape), grid)
    world = landscape(grid)
    places = world.walk(rng, 150, "explore")[1][:, :2]
    x, y, z = np.column_stack([places, world.eye_heights(places)]).astype(int).T
    assert np.isin(np.pad(grid, (0, 3))[y, x, z], [0, 4]).all()


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("cave_air", Body.EMPTY),
        ("dark_oak_door", Body.EMPTY),
        ("grass", Body.PLANT),
        ("grass_block", Body.GROUND),
        ("mossy_stone_brick_stairs", Body.GROUND),
        ("azalea_leaves", Body.OBSTACLE),
        ("kelp_plant", Body.OBSTACLE),
    ],
)
def test_names_find_their_materials(name, body):
    assert (material_of(name).known, material_of(name).body) == (True, body)


def test_an_unknown_block_is_solid_in_one_plain_colour_of_its_own():
    first, second = (material_of(name).block().side for name in ("mod:gear", "mod:pipe"))
    assert (first == first[0, 0]).all()
    assert first[0, 0, 3] == 1
    assert not np.allclose(first, second)


@pytest.mark.parametrize("map_seed", range(4))
def test_a_village_is_a_flat_field_of_the_papers_size(map_seed):
    world = make_world("village", map_seed=map_seed)
    field = ~world.floor.walls[1:-1, 1:-1]
    assert field.shape == (66, 41)
    assert 0.85 < field.mean() < 0.95
    assert np.ptp(world.eye_heights(np.argwhere(field)[:, ::-1] + 0.2)) < 1e-9
    assert (world.step_length, world.turn_degrees, world.camera.field_of_view) == (0.3, 15, 70)


def test_the_village_shows_sky_over_land_in_every_direction():
    world = make_world("village", size=16)
    rng = np.random.default_rng(0)
    frames = np.array([world.reset(rng) for _ in range(200)])
    assert (frames[:, :4, :, 2] == 255).mean() > 0.3
    assert not (frames[:, 8:, :, 2] == 255).any()
    assert np.median(frames[:, 12:], (0, 1, 2)).argmax() == 1  # grass


def test_the_default_recording_covers_the_village_and_meets_its_walls():
    world = make_world("village")
    walks = [world.walk(np.random.default_rng([0, 0, i]), 250, "explore")[1] for i in range(400)]
    poses, walls = np.array(walks), world.floor.walls
    visited, aimed = np.zeros_like(walls), np.zeros_like(walls)
    visited[poses[..., 1].astype(int) + 1, poses[..., 0].astype(int) + 1] = True
    assert visited[~walls].mean() > 0.995
    assert ndimage.binary_dilation(visited)[~walls].all()
    x, y, heading = poses[:, 1:][(poses[:, 1:] == poses[:, :-1]).all(2)].T
    assert len(x) > 4000
    aimed[
        (1 + y + 0.4 * np.sin(heading)).astype(int), (1 + x + 0.4 * np.cos(heading)).astype(int)
    ] = 1
    assert aimed[ndimage.binary_dilation(~walls) & walls].mean() > 0.85
