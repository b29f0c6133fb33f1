import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from worldclone import InputError
from worldclone.models.scene.voxels import cells
from worldclone.models.scene.voxels.field import Field
from worldclone.models.scene.voxels.grid import Level
from worldclone.models.scene.voxels.optimisers import CpuOptimiser, TensorOptimiser
from worldclone.models.scene.voxels.pinhole import Pinhole
from worldclone.models.scene.voxels.reference import Loss
from worldclone.models.scene.voxels.renderer import VoxelRenderer

CPU = torch.device("cpu")
SKY = Level(1.0, 0, 6, cells.sphere(6))
points = st.lists(st.tuples(*[st.integers(-9, 9)] * 3), min_size=1, max_size=60, unique=True)


def keys_of(coordinates):
    return np.sort(cells.pack(np.array(coordinates)))


def random_field(seed=0):
    """Two levels of scattered blobs, with room between them to skip."""
    rng = np.random.default_rng(seed)
    blobs = [cells.dilate(np.unique(cells.pack(rng.integers(-20, 20, (250, 3))))) for _ in "ab"]
    levels = [Level(0.25, 0, 16, blobs[0]), Level(0.5, 8, 30, blobs[1]), SKY]
    count = sum(len(cells.vertices(level.cells)) for level in levels)
    voxels = rng.integers(-127, 128, (count, 4))
    voxels[:, 3] = rng.integers(-30, 60, count)
    return Field(levels, voxels.astype(np.int8))


def random_rays(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    origins, directions, colours = (torch.randn(count, 3, generator=generator) for _ in range(3))
    return origins, torch.nn.functional.normalize(directions), colours.tanh()


def solid(box, colour, cell=0.1, last=100):
    """A renderer of one opaque box (2, 3), in cells, under a black sky."""
    level = Level(cell, 0, last, cells.box(*np.array(box)))
    own = np.tile([*colour, 127], (len(cells.vertices(level.cells)), 1))
    voxels = np.concatenate([own, np.full((len(cells.vertices(SKY.cells)), 4), -127)])
    return VoxelRenderer.of(Field([level, SKY], voxels.astype(np.int8)), Pinhole((8, 8)), (8, 8))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(points, points)
def test_sets_of_cells_agree_with_python_sets(one, other):
    keys = keys_of(one)

    def as_set(keys):
        return set(map(tuple, cells.unpack(keys).tolist()))

    corners = list(np.ndindex(2, 2, 2))
    assert as_set(cells.vertices(keys)) == {tuple(np.add(p, c)) for p in one for c in corners}
    halves = {tuple(2 * np.array(p) + c) for p in one for c in corners}
    assert as_set(cells.children(keys)) == halves
    assert as_set(cells.common(keys, keys_of(other))) == set(one) & set(other)
    assert np.array_equal(cells.from_runs(cells.to_runs(keys)), keys)


def test_a_wall_has_its_colour_and_depth_at_any_size():
    renderer = solid([[30, -60, -60], [33, 60, 60]], (127, 0, -127))
    poses = torch.tensor([[0.0, 0, 0], [1, 0.5, 0], [0, 0, np.pi]])
    for size in (None, (5, 31)):
        frames, depths = renderer.frames(poses, size), renderer.depths(poses, size)
        assert (frames[:2].int() - torch.tensor([255, 128, 0])).abs().max() <= 2
        assert (depths - torch.tensor([3.05, 2.05, 10])[:, None, None]).abs().max() < 1e-4
        assert frames[2].max() <= 1


def test_a_camera_rises_pitches_and_rolls():
    floor = solid([[-60, -60, -13], [60, 60, -10]], (127, 127, 127))
    down = torch.tensor([[0, 0, 1.0, -np.pi / 2, 0.5, 0]])
    assert (floor.depths(down) - 1.55).abs().max() < 1e-4
    upright, rolled = floor.frames(torch.tensor([[0.0] * 6, [0] * 5 + [np.pi]]))
    assert upright[-1].min() > 250
    assert upright[0].max() <= 1
    assert (rolled.flip(0, 1).int() - upright).abs().max() <= 2


def test_the_loops_draw_what_pytorch_does():
    renderer = VoxelRenderer.of(random_field(), Pinhole((13, 22)), (13, 22))
    for part in renderer.camera.parameters():
        part.detach().add_(0.1)
    poses = torch.randn(9, 6, generator=torch.Generator().manual_seed(1))
    colours, depths = renderer.draw(poses, renderer.view())
    rays = renderer.camera.rays(poses, renderer.view().directions.view(1, -1, 3))
    expected = renderer.tables().march(renderer.voxels, *rays)
    gaps = (colours.view(-1, 3) - (expected.colours * 127.5 + 127.5)).abs()
    # A sample on the very face of a cell may round into the next one.
    assert (gaps > 1).float().mean() < 0.002
    assert ((depths.flatten() - expected.medians).abs() > 1e-3).float().mean() < 0.002
    assert colours.float().std() > 20


def test_the_loops_train_as_autograd_does():
    field, rays, loss = random_field(), random_rays(1500), Loss(0.5, 0.1, 3.0)
    rates, epsilons = np.float32([0.1, 0.1, 0.1, 0.05]), np.float32([0.1, 0.1, 0.1, 1])
    both = CpuOptimiser(field, CPU), TensorOptimiser(field, CPU)
    for _ in range(2):
        ours, theirs = (each.step(*rays, loss, rates, epsilons) for each in both)
        for own, other in zip(ours, theirs, strict=True):
            assert (own - other).norm() < 0.02 * other.norm()
    ours, theirs = (each.voxels - torch.from_numpy(field.floats()) for each in both)
    assert ((ours - theirs).norm(dim=0) < 0.02 * theirs.norm(dim=0)).all()

    seen = [torch.tensor([torch.inf, 0]).repeat(len(field.grid.corners), 1) for _ in both]
    for each, depths in zip(both, seen, strict=True):
        each.note_depths(*rays[:2], 0.05, depths)
    assert (~torch.isclose(*seen)).sum() < 0.01 * (seen[0][:, 1] > 0).sum()


def test_training_is_the_same_on_any_number_of_threads():
    results, before = [], torch.get_num_threads()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        optimiser, steps = CpuOptimiser(random_field(), CPU), np.full((2, 4), 0.1, np.float32)
        optimiser.step(*random_rays(5000), Loss(1.0, 0.1, 1.0), *steps)
        results.append(optimiser.voxels)
    torch.set_num_threads(before)
    assert torch.equal(*results)


def test_a_finer_level_starts_as_the_same_field():
    fog = Field.of_fog(np.full(3, -2.0), np.full(3, 2.0), 0.5, 8, 6, 0.1)
    corners = cells.unpack(cells.vertices(fog.levels[0].cells))
    fog.voxels[: len(corners)] = np.column_stack([20 * corners, np.full(len(corners), 40)])
    seen = np.tile(np.float32([0.1, 3.9]), (len(fog.grid.corners), 1))
    finer = fog.refined(seen, 4, 10**6)
    assert [level[:3] for level in finer.levels[:2]] == [(0.25, 0, 8), (0.5, 4, 8)]
    corners = cells.unpack(cells.vertices(finer.levels[0].cells))
    expected = np.column_stack([10 * corners, np.full(len(corners), 20)])
    inner = (np.abs(corners) <= 8).all(1)
    assert np.array_equal(finer.voxels[: len(corners)][inner], expected[inner])
    assert len(fog.refined(seen, 4, 100).levels) == len(fog.levels)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e30])
def test_a_pose_that_is_not_a_place_reads_nothing_out_of_bounds(bad):
    renderer = VoxelRenderer.of(random_field(), Pinhole((4, 4)), (4, 4))
    poses = torch.cat([torch.diag(torch.full((6,), bad)), torch.zeros(1, 6)])
    assert torch.equal(renderer.frames(poses)[-1], renderer.frames(poses[-1:])[0])


@pytest.mark.parametrize(
    ("column", "value", "error"), [(3, 0, ValueError), (0, -30000, ValueError), (3, 1, InputError)]
)
def test_stored_cells_that_do_not_fit_are_refused(column, value, error):
    good = solid([[3, 0, 0], [5, 2, 4]], (0, 0, 0))
    weights = {name: part.clone() for name, part in good.state_dict().items()}
    weights["runs"][1, column] = value
    loaded = VoxelRenderer(good.spec)
    with pytest.raises(error, match="its voxels"):
        loaded.load_state_dict(weights) and loaded.frames(torch.zeros(1, 3))
