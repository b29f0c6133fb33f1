"""`report.html` and `results.json`."""

import json
from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from worldclone.data.errors import InputError
from worldclone.data.files import atomic, make_folder, unwritable
from worldclone.evaluation import figures, maps, table
from worldclone.evaluation.description import describe
from worldclone.evaluation.examples import examples
from worldclone.evaluation.measure import Exam, Measured
from worldclone.evaluation.probe import clusters
from worldclone.scoring.summary import figure, grade_line, held_out_line, held_out_rows

REPORT, RESULTS = "report.html", "results.json"
# Each file opens with a mark, by which a later run knows that it may replace it.
MARKS = {
    REPORT: b'<!doctype html>\n<meta name="generator" content="worldclone">',
    RESULTS: b'{\n "format": "worldclone-results"',
}


def claim(folder: Path) -> None:
    """Make the folder, and refuse it if someone else's file has one of our names."""
    make_folder(folder)
    for name, mark in MARKS.items():
        path = folder / name
        try:
            with path.open("rb") as file:
                ours = file.read(len(mark)) == mark
        except FileNotFoundError:
            continue
        except OSError as error:
            raise unwritable(path, error) from error
        if not ours:
            raise InputError(
                path,
                "it exists, and `worldclone evaluate` did not write it",
                "Choose another --out, or move the file away.",
            )


def write_report(
    folder: Path, results: dict[str, Any], exam: Exam, measured: list[Measured]
) -> None:
    texts = {RESULTS: json.dumps(results, indent=1), REPORT: _page(results, exam, measured)}
    claim(folder)
    # Both are written in full before either replaces the earlier pair.
    with atomic(folder / RESULTS) as data, atomic(folder / REPORT) as page:
        data.write_bytes(texts[RESULTS].encode())
        page.write_bytes(texts[REPORT].encode(errors="replace"))


def _page(results: dict[str, Any], exam: Exam, measured: list[Measured]) -> str:
    environment = Environment(
        loader=PackageLoader("worldclone.evaluation"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters |= {"embed": embed, "figure": figure, "colour": figures.colour}
    environment.filters |= {f.__name__: f for f in (grade_line, held_out_line, held_out_rows)}
    header, rows = table.table(results)
    held, sample = exam.held, exam.sample
    return environment.get_template(REPORT).render(
        results=results,
        protocol_line=table.protocol_line(results),
        header=header,
        rows=rows,
        curves=figures.error_curves(results),
        survival=figures.survival_curves(results) if exam.long_windows else None,
        descriptions=[describe(one.clone) for one in measured],
        examples=examples(exam, measured),
        clusters=[
            (one.results, maps.cluster_map(held, sample.poses, clusters(one.latents, exam.seed)))
            for one in measured
            if sample and one.latents is not None
        ],
        maps=[
            (one.results, maps.discovered_maps(chart(), held, one.alignment))
            for one in measured
            if (chart := getattr(one.clone.dynamics, "chart", None))
        ],
    )


def embed(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{b64encode(picture).decode()}"
