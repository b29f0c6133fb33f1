"""Saves are written by the NBT package, and also read by anvil-parser2 for comparison."""

import gzip
import io
import json
import sys
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from worldclone.data.errors import InputError
from worldclone.worlds import make_world, rebuild_world
from worldclone.worlds.minecraft import nbt
from worldclone.worlds.minecraft.region import Region, reading, sections_of
from worldclone.worlds.minecraft.save import MARGIN, Save
from worldclone.worlds.record import record

anvil = pytest.importorskip("anvil")
tags = pytest.importorskip("nbt.nbt")

REAL = Path(__file__).parents[4] / "shared/minecraft"
VERSIONS = {"1.12": 1343, "1.13": 1631, "1.16": 2586, "1.18": 2975}
NUMBERS = {"air": (0, 0), "granite": (1, 1), "grass_block": (2, 0), "water": (9, 0)}


def tag(value, name=None):
    if isinstance(value, dict):
        made = tags.TAG_Compound()
        made.tags = [tag(inner, key) for key, inner in value.items()]
    elif isinstance(value, list):
        strings = value and isinstance(value[0], str)
        made = tags.TAG_List(type=tags.TAG_String if strings else tags.TAG_Compound)
        made.tags = [tag(inner) for inner in value]
    else:
        kinds = {
            int: "Int",
            float: "Double",
            str: "String",
            bytes: "Byte_Array",
            tuple: "Long_Array",
        }
        made = getattr(tags, f"TAG_{kinds[type(value)]}")()
        made.value = value
    made.name = name
    return made


def encode(root):
    file, buffer = tags.NBTFile(), io.BytesIO()
    file.name, file.tags = "", tag(root).tags
    file.write_file(buffer=buffer)
    return buffer.getvalue()


def chunk_bytes(version, names, blocks, **more):
    """One section (y, z, x) at level 4."""
    indices = blocks.ravel().tolist()
    if version == "1.12":
        numbers, variants = np.array([NUMBERS[name] for name in names], np.uint8)[indices].T
        section = {
            "Blocks": numbers.tobytes(),
            "Data": (variants[::2] | variants[1::2] << 4).tobytes(),
        }
    else:
        width = max(4, (len(names) - 1).bit_length())
        group = 64 if version == "1.13" else 64 // width  # indices that fill whole words
        words = []
        for at in range(0, 4096, group):
            bits = sum(index << width * i for i, index in enumerate(indices[at : at + group]))
            words += np.frombuffer(
                bits.to_bytes(-(-group * width // 64) * 8, "little"), "<u8"
            ).tolist()
        palette = [{"Name": name if ":" in name else f"minecraft:{name}"} for name in names]
        section = {"Palette": palette, "BlockStates": tuple(words)}
        if version == "1.18":
            section = {"block_states": {"palette": palette, "data": tuple(words)}}
    body = {"xPos": 0, "zPos": 0} | more
    if version == "1.18":
        body |= {"sections": [section | {"Y": 4}], "block_entities": []}
    else:
        body = {"Level": body | {"Sections": [section | {"Y": 4}], "TileEntities": []}}
    return encode(body | {"DataVersion": VERSIONS[version]})


def write_region(path, chunks, method=2):
    """`chunks` maps x and z to packed bytes."""
    header, body = bytearray(8192), b""
    for (x, z), packed in chunks.items():
        stored = (len(packed) + 1).to_bytes(4) + bytes([method]) + packed
        stored += bytes(-len(stored) % 4096)
        at = 4 * (x % 32 + z % 32 * 32)
        header[at : at + 4] = (2 + len(body) // 4096).to_bytes(3) + bytes([len(stored) // 4096])
        body += stored
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + body)
    return path


@cache
def meadow(version="1.18", pillar="granite", **more):
    """Flat grass, with a pillar at x = 3, z = 5 and a puddle at x = 10, z = 1."""
    blocks = np.zeros((16, 16, 16), int)
    blocks[:2], blocks[2:5, 5, 3], blocks[1, 1, 10] = 1, 2, 3
    return chunk_bytes(version, ["air", "grass_block", pillar, "water"], blocks, **more)


def one_chunk(folder, data=None, **options):
    return write_region(folder / "r.0.0.mca", {(0, 0): data or zlib.compress(meadow())}, **options)


@pytest.mark.parametrize(
    ("version", "kinds"),
    [
        ("1.12", 4),
        ("1.13", 2),
        ("1.13", 17),
        ("1.13", 70),
        ("1.16", 17),
        ("1.18", 16),
        ("1.18", 300),
    ],
)
def test_every_layout_and_index_width_is_read_as_written(tmp_path, version, kinds):
    names = [*NUMBERS] if version == "1.12" else [f"block{i}" for i in range(kinds)]
    blocks = np.random.default_rng(0).integers(kinds, size=(16, 16, 16))
    path = one_chunk(tmp_path, zlib.compress(chunk_bytes(version, names, blocks)))
    section = Region(path).chunk(0, 0)[4]
    assert np.array_equal(np.array(section.names)[section.blocks], np.array(names)[blocks])
    theirs = anvil.Region.from_file(str(path)).get_chunk(0, 0)
    for y, z, x in np.random.default_rng(0).integers(16, size=(20, 3)).tolist():
        assert their_name(theirs, x, 64 + y, z) == names[blocks[y, z, x]]


def their_name(chunk, x, y, z):
    return chunk.get_block(x, y, z, force_new=True).id


@pytest.mark.parametrize("version", VERSIONS)
def test_a_box_across_four_regions_has_north_up_and_east_to_the_right(tmp_path, version):
    for x, z in [(-1, -1), (-1, 0), (0, -1), (0, 0)]:
        write_region(tmp_path / f"region/r.{x}.{z}.mca", {(x, z): zlib.compress(meadow(version))})
    world = make_world(f"minecraft:{tmp_path}", box="4, 6, −7, -12")
    field = np.array([list(row) for row in world.describe()["plan"]["rows"]])[1:-1, 1:-1]
    assert field.shape == (19, 12)
    assert (np.argwhere(field == "#") + np.array([-12, -7])).tolist() == [[-11, 3], [1, -6], [5, 3]]


@pytest.mark.parametrize("method", [1, 3, 130])
def test_the_other_ways_of_storing_a_chunk(tmp_path, method):
    (tmp_path / "c.0.0.mcc").write_bytes(zlib.compress(meadow()))
    packed = {1: gzip.compress(meadow()), 3: meadow(), 130: b""}[method]
    path = write_region(tmp_path / "r.0.0.mca", {(0, 0): packed}, method)
    assert Region(path).chunk(0, 0)[4].names[2] == "granite"


def test_the_default_box_is_at_the_spawn_point_or_else_on_finished_dry_land(tmp_path):
    sea = chunk_bytes("1.18", ["water"], np.zeros(4096, int))
    chunks = {
        (1, 1): meadow(),
        (20, 9): meadow(),
        (21, 9): meadow(),
        (22, 9): meadow(Status="noise"),
    }
    chunks |= {(x, 28): sea for x in range(4)}
    write_region(tmp_path / "region/r.0.0.mca", {at: zlib.compress(c) for at, c in chunks.items()})
    assert Save(tmp_path).default_box() == (320, 144, 351, 159)
    for spawn in ({"SpawnX": 20, "SpawnZ": 9}, {"spawn": {"pos": (20, 64, 9)}}):
        (tmp_path / "level.dat").write_bytes(gzip.compress(encode({"Data": spawn})))
        assert Save(tmp_path).default_box() == (16, 16, 31, 31)


def test_a_recording_lists_unknown_blocks_and_rebuilds_until_the_save_changes(tmp_path, capsys):
    path = one_chunk(tmp_path, zlib.compress(meadow(pillar="mod:gear")))
    recording = record(f"minecraft:{path}", tmp_path / "data", episodes=1, steps=9, size=16)
    said = capsys.readouterr().err
    assert "'mod:gear' (3)" in said
    assert "box 0,0,15,15" in said
    assert recording.source["unknown_blocks"] == {"mod:gear": 3}
    world = rebuild_world(recording.source)
    assert json.loads(json.dumps(world.describe())).items() <= recording.source.items()
    assert np.array_equal(world.render(recording[0].poses), recording[0].frames)
    one_chunk(tmp_path)
    with pytest.raises(InputError, match="changed since"):
        rebuild_world(recording.source)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "neither is nor holds"),
        (
            lambda path: path.rename(path.with_name("db")).unlink() or path.with_name("db").mkdir(),
            "Bedrock",
        ),
        (lambda path: path.write_bytes(b""), "no finished land"),
        (lambda path: path.write_bytes(b"junk"), "within its header"),
        (lambda path: path.write_bytes(path.read_bytes()[:8300]), "outside the file"),
        (lambda path: path.write_bytes(b"junk" * 5000), "outside the file"),
        (lambda path: path.with_name("level.dat").write_text("junk"), r"level\.dat: it is damaged"),
        (lambda path: one_chunk(path.parent, b"junk"), r"chunk \(0, 0\) is damaged"),
        (lambda path: one_chunk(path.parent, method=4), "LZ4"),
        (lambda path: one_chunk(path.parent, zlib.compress(bytes(33 << 20), 1)), "over 32 MB"),
        (lambda path: one_chunk(path.parent, b"\n\0\0" * 999, method=3), "200 levels"),
    ],
)
def test_a_damaged_save_is_refused_with_its_cause(tmp_path, spoil, cause):
    spoil(one_chunk(tmp_path))
    with pytest.raises(InputError, match=cause):
        make_world(f"minecraft:{tmp_path}")


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ("0,0,9", "four whole numbers"),
        ("0,0,9,x", "four whole numbers"),
        (7, "four whole numbers"),
        ((0, 0, 9.5, 9), "9.5 is not allowed"),
        ((0, 0, 256, 9), "257×10"),
        ((10**30, 0, 10**30, 9), "30,000,000"),
        ((900, 900, 920, 920), "no finished land.*such as 0,0,15,15"),
    ],
)
def test_a_bad_box_is_refused(tmp_path, box, cause):
    with pytest.raises(InputError, match=cause):
        make_world(f"minecraft:{one_chunk(tmp_path)}", box=box)


def test_only_an_old_save_needs_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "anvil.legacy", None)
    assert Region(one_chunk(tmp_path)).chunk(0, 0)
    with pytest.raises(InputError, match="anvil-parser2"):
        Region(one_chunk(tmp_path, zlib.compress(meadow("1.12")))).chunk(0, 0)


KEYS = st.text(max_size=4)
LEAVES = st.integers(-(2**31), 2**31 - 1) | st.floats(allow_nan=False) | st.text(max_size=9)


@given(
    st.dictionaries(KEYS, LEAVES | st.lists(st.dictionaries(KEYS, LEAVES, max_size=2), max_size=2))
)
def test_nbt_is_read_as_written(root):
    assert nbt.parse(encode(root)) == root


def test_an_emoji_in_javas_encoding_does_not_spoil_a_chunk():
    data = encode({"sign": "......", "n": 1}).replace(b"......", b"\xed\xa0\xbd\xed\xb8\x80")
    assert nbt.parse(data)["n"] == 1


@given(st.sampled_from([*VERSIONS]), st.integers(0, 10_000))
def test_a_chunk_with_wrong_bytes_is_refused_or_stays_well_formed(version, seed):
    rng, data = np.random.default_rng(seed), bytearray(meadow(version))
    for _ in range(10):
        spoiled = data.copy()
        spoiled[rng.integers(-80, 200)] = rng.choice([0, 1, 7, 9, 10, 255])
        try:
            with reading(Path("chunk")):
                sections = sections_of(nbt.parse(bytes(spoiled)))
        except InputError:
            continue
        for names, blocks in sections.values():
            assert np.array(names)[blocks].shape == (16, 16, 16)


@pytest.mark.skipif(not REAL.is_dir(), reason="needs region files that the game wrote")
@pytest.mark.parametrize(
    ("file", "x", "z", "top"),
    [
        ("1.11.2/r.-1.0.mca", -1, 14, (83, "grass_block")),
        ("1.12.2/r.0.-1.mca", 13, -1, (75, "leaves")),
        ("1.18.2/r.0.0.mca", 9, 0, (62, "water")),
    ],
)
def test_regions_that_the_game_wrote(file, x, z, top):
    box = (16 * x, 16 * z, 16 * x + 15, 16 * z + 15)
    land = Save(REAL / file).cut(box)
    ours = np.array(land.names)[land.grid[MARGIN:-MARGIN, MARGIN:-MARGIN][::-1]]  # z, x, y
    lowest = -64 if file.startswith("1.18") else 0
    height = np.flatnonzero(ours[8, 8] != "air")[-1]
    assert height + lowest == top[0]
    assert ours[8, 8, height].endswith(top[1])
    theirs = anvil.Region.from_file(str(REAL / file)).get_chunk(x, z)
    for south, east, up in np.random.default_rng(0).integers(ours.shape, size=(200, 3)).tolist():
        assert ours[south, east, up] == their_name(theirs, east, up + lowest, south)

    world = make_world(f"minecraft:{REAL / file}", box=box, size=16)
    episode = world.episode(np.random.default_rng(0), 100, "explore")
    assert np.ptp(world.eye_heights(episode.poses[:, :2])) > 0.5
    assert not world.describe()["unknown_blocks"]


@pytest.mark.parametrize(
    "palette",
    [
        ["minecraft:air", "minecraft:oak_log"],
        [{"": "minecraft:air"}, {"id": "minecraft:oak_log", "properties": {"axis": "x"}}],
    ],
)
def test_the_palettes_of_26_3_are_read(palette):
    states = {"palette": palette, "data": (1 << 4, *[0] * 255)}
    root = nbt.parse(encode({"DataVersion": 5000, "sections": [{"Y": 0, "block_states": states}]}))
    names, blocks = sections_of(root)[0]
    assert [names[index] for index in blocks[0, 0, :3]] == ["air", "oak_log", "air"]
