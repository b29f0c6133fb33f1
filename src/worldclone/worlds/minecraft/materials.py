"""What each of the game's block names looks like, and whether a walker can stand on or in it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from worldclone.data.episode import Floats
from worldclone.worlds.blocks import Block, Colour
from worldclone.worlds.minecraft import art

Pattern = Callable[[np.random.Generator, Colour], Floats]


class Body(IntEnum):
    """What a block is to a walker."""

    EMPTY = 0  # not drawn either
    PLANT = 1  # drawn, and walked through
    GROUND = 2
    OBSTACLE = 3  # in the way, and nothing to stand on


@dataclass(frozen=True)
class Material:
    """A colour, and the patterns of the sides and of the top, if that differs."""

    colour: Colour
    side: Pattern = art.speckled
    top: Pattern | None = None
    body: Body = Body.GROUND
    known: bool = True

    def block(self) -> Block:
        """The same textures in every world."""
        rng = np.random.default_rng(0)
        side = self.side(rng, self.colour)
        top = self.top(rng, self.colour) if self.top else side
        return Block(side, top, crossed=self.body == Body.PLANT)


def _plant(colour: Colour, pattern: Pattern = art.flower) -> Material:
    return Material(colour, pattern, body=Body.PLANT)


AIR = Material((0, 0, 0), art.nothing, body=Body.EMPTY)
GRASS, STONE, OAK = (0.44, 0.66, 0.27), (0.52, 0.52, 0.52), (0.72, 0.58, 0.35)
WOODS = {  # planks, bark and leaves
    "oak": (OAK, (0.44, 0.34, 0.20), (0.27, 0.52, 0.15)),
    "spruce": ((0.46, 0.33, 0.19), (0.27, 0.18, 0.09), (0.21, 0.38, 0.22)),
    "birch": ((0.80, 0.73, 0.50), (0.90, 0.90, 0.86), (0.40, 0.54, 0.25)),
    "jungle": ((0.66, 0.46, 0.32), (0.36, 0.29, 0.12), (0.22, 0.56, 0.10)),
    "acacia": ((0.70, 0.37, 0.20), (0.42, 0.39, 0.35), (0.42, 0.50, 0.14)),
    "dark_oak": ((0.29, 0.19, 0.09), (0.25, 0.19, 0.11), (0.21, 0.44, 0.12)),
    "mangrove": ((0.47, 0.21, 0.19), (0.34, 0.26, 0.16), (0.32, 0.50, 0.14)),
    "cherry": ((0.89, 0.70, 0.67), (0.23, 0.14, 0.18), (0.90, 0.66, 0.77)),
}
DYES = {
    "white": (0.92, 0.93, 0.93),
    "light_gray": (0.58, 0.58, 0.55),
    "gray": (0.26, 0.28, 0.30),
    "black": (0.09, 0.09, 0.11),
    "brown": (0.45, 0.28, 0.16),
    "red": (0.70, 0.16, 0.14),
    "orange": (0.93, 0.47, 0.09),
    "yellow": (0.97, 0.80, 0.17),
    "lime": (0.45, 0.73, 0.11),
    "green": (0.33, 0.43, 0.12),
    "cyan": (0.09, 0.54, 0.57),
    "light_blue": (0.25, 0.68, 0.85),
    "blue": (0.21, 0.24, 0.64),
    "purple": (0.48, 0.17, 0.68),
    "magenta": (0.74, 0.28, 0.71),
    "pink": (0.93, 0.56, 0.68),
}
CLAY = (0.60, 0.38, 0.27)
CUT = "(_slab|_stairs|_wall)?"  # these shapes are drawn as whole cubes

# The first expression that matches a whole name decides.
RULES: dict[str, Material] = {
    "(cave_|void_)?air|light|structure_void|snow|fire|cobweb|vine|ladder|lever|lily_pad": AIR,
    "(.*_)?(door|trapdoor|fence_gate|carpet|button|pressure_plate|sign|banner|rail|torch)": AIR,
    "redstone_wire|tripwire(_hook)?|repeater|comparator|flower_pot|potted_.*|glow_lichen": AIR,
    "leaf_litter|pink_petals|wildflowers|cocoa|(soul_)?lantern": AIR,
    "barrier": Material(STONE, art.nothing, body=Body.OBSTACLE),
    "grass_block": Material(GRASS, art.turf, art.speckled),
    "(grass|dirt)_path": Material((0.64, 0.52, 0.28), art.turf, art.speckled),
    "(coarse_|rooted_)?dirt": Material(art.SOIL),
    "farmland|podzol|mud|soul_sand": Material((0.35, 0.24, 0.14)),
    "moss_block": Material((0.35, 0.46, 0.18)),
    "gravel|mycelium": Material((0.54, 0.50, 0.49)),
    "clay": Material((0.63, 0.65, 0.70), art.smooth),
    "sand": Material((0.87, 0.82, 0.63), art.smooth),
    f"(.*_)?red_sand(stone)?{CUT}": Material((0.74, 0.40, 0.14), art.smooth),
    f"(.*_)?sandstone{CUT}": Material((0.86, 0.80, 0.60), art.ashlar, art.smooth),
    f"snow_block|powder_snow|calcite|iron_block|(smooth_)?quartz(_block|_pillar)?{CUT}": Material(
        (0.95, 0.96, 0.97), art.smooth
    ),
    "(.*_)?ice": Material((0.58, 0.72, 0.96), art.smooth),
    "(flowing_)?water|bubble_column|(tall_)?seagrass|kelp(_plant)?": Material(
        (0.20, 0.37, 0.84), art.streaked, body=Body.OBSTACLE
    ),
    "(flowing_)?lava": Material((0.92, 0.42, 0.08), art.streaked, body=Body.OBSTACLE),
    f"(.*_)?deepslate.*|bedrock|obsidian|coal_block|(.*_)?(basalt|blackstone){CUT}": Material(
        (0.24, 0.24, 0.26)
    ),
    f"(smooth_|infested_)?stone{CUT}|.*_ore|(polished_)?(andesite|tuff){CUT}": Material(
        STONE, art.streaked
    ),
    f"(polished_)?granite{CUT}": Material((0.60, 0.42, 0.34)),
    f"(polished_)?diorite{CUT}": Material((0.76, 0.76, 0.77)),
    f"mossy_(cobblestone|stone_bricks?){CUT}": Material((0.42, 0.50, 0.37), art.cobbles),
    f"cobblestone{CUT}|furnace|dispenser|dropper": Material(STONE, art.cobbles),
    f"(.*_)?stone_bricks?{CUT}": Material(STONE, art.ashlar),
    f"bricks?{CUT}": Material((0.62, 0.30, 0.23), art.bricks),
    f"netherrack|magma_block|(red_)?nether_bricks?{CUT}": Material((0.38, 0.15, 0.15)),
    "terracotta": Material(CLAY, art.smooth),
    "glowstone|gold_block|sponge": Material((0.95, 0.80, 0.35)),
    "hay_block": Material((0.78, 0.64, 0.14), art.ribbed),
    "(carved_)?pumpkin|jack_o_lantern": Material((0.86, 0.50, 0.10), art.ribbed),
    "cactus|melon": Material((0.32, 0.54, 0.17), art.ribbed, body=Body.OBSTACLE),
    "crafting_table|bookshelf|(trapped_)?chest|barrel|composter|(wooden|petrified_oak)_slab": (
        Material((0.60, 0.44, 0.22), art.planks)
    ),
    "glass(_pane)?|iron_bars": Material((0.82, 0.92, 0.95), art.glass),
    "(short_|tall_)?grass|(large_)?fern|.*_sapling|(.*_berry_|firefly_)?bush|carrots|potatoes": (
        _plant((0.38, 0.62, 0.23), art.tuft)
    ),
    "beetroots|(attached_)?(melon|pumpkin)_stem": _plant(art.STEM, art.tuft),
    "wheat": _plant((0.84, 0.72, 0.28), art.tuft),
    "dead_(bush|shrub)|brown_mushroom": _plant(art.SOIL, art.tuft),
    "sugar_cane|bamboo": _plant((0.56, 0.76, 0.38), art.stalks),
    "poppy|rose_bush|red_tulip|red_mushroom": _plant((0.88, 0.13, 0.11)),
    "dandelion|sunflower|orange_tulip": _plant((1.0, 0.88, 0.20)),
    "blue_orchid|cornflower": _plant((0.30, 0.50, 0.95)),
    "allium|lilac|peony|pink_tulip": _plant((0.82, 0.58, 0.88)),
    "oxeye_daisy|azure_bluet|white_tulip|lily_of_the_valley": _plant(DYES["white"]),
}
for _wood, (_planks, _bark, _leaves) in WOODS.items():
    RULES |= {
        f"{_wood}_(planks|slab|stairs)": Material(_planks, art.planks),
        f"{_wood}_(log|wood)": Material(
            _bark, art.birch_bark if _wood == "birch" else art.bark, art.rings
        ),
        f"stripped_{_wood}_(log|wood)": Material(_planks, art.ribbed, art.rings),
        f"{_wood}_leaves": Material(_leaves, art.leaves, body=Body.OBSTACLE),
        f"{_wood}_fence": Material(_planks, art.fence, art.nothing, Body.OBSTACLE),
    }
RULES[".*_leaves"], RULES[".*_fence"] = RULES["oak_leaves"], RULES["oak_fence"]
for _dye, _colour in DYES.items():
    RULES |= {
        f"{_dye}_(wool|concrete(_powder)?|bed|mushroom_block)": Material(_colour, art.smooth),
        f"{_dye}_(glazed_)?terracotta": Material(tuple(np.add(_colour, CLAY) / 2), art.smooth),
        f"{_dye}_stained_glass(_pane)?": Material(_colour, art.glass),
    }


def material_of(name: str) -> Material:
    """The material of a name without "minecraft:". An unknown one gets a colour of its own."""
    for expression, material in RULES.items():
        if re.fullmatch(expression, name):
            return material
    red, green, blue = np.random.default_rng(zlib.crc32(name.encode())).uniform(0.3, 0.8, 3)
    return Material((red, green, blue), art.plain, known=False)
