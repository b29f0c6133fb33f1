import base64
import codecs
import json
import math

import numpy as np
import pytest
from PIL import Image

from worldclone.data.errors import InputError
from worldclone.worlds.mesh.file import guess_scale, guess_up, upright
from worldclone.worlds.mesh.model import Model
from worldclone.worlds.mesh.reading import read_model
from worldclone.worlds.mesh.shapes import Paint, box

trimesh = pytest.importorskip("trimesh")

CORNERS = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0]], np.float32)
UV = np.array([[0, 0], [1, 0], [0, 1]], np.float32)
OBJ = """mtllib room.mtl
v 0 0 0
v 1 0 0
v 0 2 0
v 0 0 3
vt 0 0
vt 1 0
vt 0 1
usemtl paper
f 1/1 2/2 3/3
usemtl red
f 1 2 4
"""
MTL = "newmtl paper\nKd 0.1 0.1 0.1\nmap_Kd wall paper.png\nnewmtl red\nKd 1 0 0\n"


@pytest.fixture
def folder(tmp_path):
    texels = np.array([[[255, 0, 0, 255], [0, 255, 0, 100]], [[0, 0, 255, 255], [9, 9, 9, 0]]])
    Image.fromarray(texels.astype(np.uint8)).save(tmp_path / "wall paper.png")
    (tmp_path / "room.obj").write_text(OBJ)
    (tmp_path / "room.mtl").write_text(MTL)
    return tmp_path


def gltf(folder, material=None, colours=None, **more):
    """One triangle, written by hand after the specification -> the parts that are read."""
    arrays = {"POSITION": CORNERS, "TEXCOORD_0": UV, "TEXCOORD_1": UV / 2}
    arrays |= {} if colours is None else {"COLOR_0": colours}
    primitive = {"attributes": {name: index for index, name in enumerate(arrays)}}
    tree = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive | ({"material": 0} if material else {})]}],
        "materials": [material or {}],
        "textures": [{"source": 0}, {"source": 1}],
        "images": [{"uri": "wall%20paper.png"}, {"uri": "lost.png"}],
        "buffers": [
            {"uri": f"data:application/octet-stream;base64,{base64.b64encode(a).decode()}"}
            for a in arrays.values()
        ],
        "bufferViews": [
            {"buffer": i, "byteLength": a.nbytes} for i, a in enumerate(arrays.values())
        ],
        "accessors": [
            {
                "bufferView": i,
                "count": 3,
                "type": f"VEC{a.shape[1]}",
                "componentType": 5123 if a.dtype == np.uint16 else 5126,
            }
            for i, a in enumerate(arrays.values())
        ],
    }
    (folder / "room.gltf").write_text(json.dumps(tree | more))
    return read_model(folder / "room.gltf")[0].parts


def textured(**reference):
    return {"pbrMetallicRoughness": {"baseColorTexture": {"index": 0} | reference}}


def test_nodes_place_each_copy_of_a_mesh(folder):
    quarter = [0, 0, math.sqrt(0.5), math.sqrt(0.5)]
    nodes = [
        {"translation": [10, 0, 0], "children": [1, 2], "camera": 0},
        {"mesh": 0, "scale": [2, 2, 2]},
        {"mesh": 0, "rotation": quarter},
    ]
    cameras = [{"type": "perspective", "perspective": {"yfov": 1, "znear": 1, "aspectRatio": 1}}]
    found = Model(gltf(folder, nodes=nodes, cameras=cameras)).triangles().round(5).tolist()
    assert sorted(found) == [
        [[10, 0, 0], [10, 1, 0], [8, 0, 0]],
        [[10, 0, 0], [12, 0, 0], [10, 4, 0]],
    ]


@pytest.mark.parametrize("half", [np.float32(0.2158), np.uint16(14143)])
def test_linear_colours_become_srgb(folder, half):
    material = {"pbrMetallicRoughness": {"baseColorFactor": [1, 0.2158, 0, 1]}}
    (part,) = gltf(folder, material, np.full((3, 3), half))
    assert part.colours[0] == pytest.approx([0.502, 0.252, 0], abs=1e-3)
    assert gltf(folder, None, np.full((3, 3), half))[0].colours == pytest.approx(0.502, abs=1e-3)


@pytest.mark.parametrize(
    ("mode", "solid"),
    [
        ({}, [1, 1, 1, 1]),
        ({"alphaMode": "BLEND"}, [1, 0, 1, 0]),
        ({"alphaMode": "MASK", "alphaCutoff": 0.2}, [1, 1, 1, 0]),
    ],
)
def test_alpha_cuts_holes_only_where_the_material_says(folder, mode, solid):
    (part,) = gltf(folder, textured() | mode | {"normalTexture": {"index": 1}})
    assert (part.texture[..., 3].ravel() // 255).tolist() == solid


def test_texture_coordinates_follow_their_set_and_transform(folder):
    transform = {"KHR_texture_transform": {"offset": [0.25, 0.5], "scale": [4, 2]}}
    (part,) = gltf(folder, textured(texCoord=1, extensions=transform))
    assert part.uv.tolist() == [[0.25, 0.5], [2.25, 0.5], [0.25, -0.5]]


def test_a_scans_own_light_is_kept(folder):
    assert gltf(folder, textured())[0].lit
    assert not gltf(folder, textured() | {"extensions": {"KHR_materials_unlit": {}}})[0].lit
    (glowing,) = gltf(folder, {"emissiveFactor": [1, 1, 1], "emissiveTexture": {"index": 0}})
    assert (glowing.lit, glowing.texture.shape) == (False, (2, 2, 4))


def test_what_would_be_drawn_wrongly_is_refused(folder):
    with pytest.raises(InputError, match=r"needs lost\.png"):
        gltf(folder, textured(index=1))
    with pytest.raises(InputError, match="KHR_draco_mesh_compression"):
        gltf(folder, extensionsRequired=["KHR_draco_mesh_compression"])
    (folder / "lost.png").write_text("no picture")
    with pytest.raises(InputError, match="textures cannot be read"):
        gltf(folder, textured(index=1))
    (folder / "room.mtl").unlink()
    with pytest.raises(InputError, match=r"needs room\.mtl"):
        read_model(folder / "room.obj")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.glb", b"glTF\2\0\0\0", "cannot be read"),
        ("a.gltf", b"[]", "cannot be read"),
        ("a.obj", b"v 0 0 0\n", "no triangles"),
        ("a.obj", b"v 0 0 0\nv 1 0 0\nv 0 nan 1\nf 1 2 3", "not finite"),
        ("a.fbx", b"", "format is unknown"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_model(tmp_path / name)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace("f 1/1 2/2 3/3", "f -4/-3 -3/-2 -2/-1\nv 5 5 5\nvt 5 5"),
        lambda text: codecs.BOM_UTF8.decode() + text.replace("\n", "\r\n"),
        lambda text: "# no mtllib here\n" + text.replace("\nv ", " # a remark\n  v\t"),
        lambda text: text.replace("wall paper", "C:\\Users\\me\\wall paper"),
    ],
)
def test_an_obj_reads_the_same_however_it_was_saved(folder, saved):
    (folder / "room.obj").write_bytes(saved(OBJ).encode())
    (folder / "room.mtl").write_bytes(saved(MTL).encode())
    plain, paper = sorted(read_model(folder / "room.obj")[0].parts, key=lambda p: p.texture.size)
    assert np.array_equal(paper.points[paper.faces[0]], CORNERS)
    assert np.array_equal(paper.uv[paper.faces[0]], UV)
    assert (paper.colours == 1).all()
    assert plain.colours.tolist() == [[1, 0, 0]] * 3


@pytest.mark.parametrize("suffix", ["obj", "ply"])
def test_vertex_colours(tmp_path, suffix):
    mesh = trimesh.Trimesh(CORNERS, [[0, 1, 2]], vertex_colors=255 * np.eye(3, dtype=np.uint8))
    mesh.export(path := tmp_path / f"scan.{suffix}")
    (part,) = read_model(path)[0].parts
    assert (part.colours.tolist(), part.lit) == (np.eye(3).tolist(), False)


def test_the_digest_covers_the_textures(folder):
    before = read_model(folder / "room.obj")[1]
    Image.new("RGB", (2, 2)).save(folder / "wall paper.png")
    assert read_model(folder / "room.obj")[1] != before


@pytest.mark.parametrize("up", "yz")
@pytest.mark.parametrize(
    ("x", "y", "z"),
    [((0, 5), (0, 4), (0, 2.6)), ((3, 9), (-7, -2), (-1.5, 1.2)), ((-9, 9), (-1, 1), (0, 2.7))],
)
def test_the_up_axis_of_a_room_or_a_corridor(up, x, y, z):
    assert guess_up(Model([box(x, y, z, Paint(1))]).triangles() @ upright(up)) == up


def test_standing_a_scene_up_does_not_mirror_it():
    for up, axis in {"y": (0, 1, 0), "-y": (0, -1, 0), "x": (1, 0, 0), "-z": (0, 0, -1)}.items():
        assert (upright(up) @ axis).tolist() == [0, 0, 1]
        assert np.linalg.det(upright(up)) == 1


def test_units():
    assert [*map(guess_scale, (0, 2.5, 12, 98, 250, 2500))] == [1, 1, 1, 0.0254, 0.01, 0.001]
