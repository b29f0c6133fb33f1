"""`report.html`, `claims.md` and a JSON file for each experiment, from the finished stages."""

import json
from collections import Counter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from worldclone.apps.reproduce import claims, long, plots
from worldclone.apps.reproduce.experiments import EXPERIMENTS, WORLDS, Contender, Experiment, Setup
from worldclone.apps.reproduce.findings import FIGURES, Findings
from worldclone.apps.reproduce.stages import plan
from worldclone.apps.reproduce.verdicts import ASSUMED_LUCK
from worldclone.data.files import atomic
from worldclone.evaluation.report import REPORT, embed
from worldclone.scoring.summary import figure

CLAIMS = "claims.md"
FORMAT, VERSION = "worldclone-reproduction", 1
ABLATION_COLUMNS = ("rollout", "probe", "coherence", "reconstruction", "slowness", "crowding")
COLUMNS = {
    ("rollouts",): ("rollout", "rise"),
    ("latents",): ("probe", "coherence"),
    ("rollouts", "latents"): ABLATION_COLUMNS,
    ("long",): ("step-100", "step-400", "places", "jumps"),
}
VIEWS = {"map": "from above", "walks": "the first training walks", "high": "from a high angle"}
SHOWN_WALKS = 4


def write_report(setup: Setup) -> dict[str, Any]:
    """Returns what the JSON files hold, by experiment."""
    findings = Findings(setup)
    judged = [claims.judge(claim, findings) for claim in claims.load_claims()]
    results = {name: _results(name, findings, judged) for name in EXPERIMENTS}
    records = [findings.record(stage.name) for stage in plan(setup, EXPERIMENTS)]
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=lambda name: name == REPORT,
        undefined=StrictUndefined,
        keep_trailing_newline=True,
    )
    environment.filters |= {"embed": embed, "figure": figure}
    shared = {
        "setup": setup,
        "budget": setup.budget,
        "claims": judged,
        "tally": Counter(claim["verdict"] for claim in judged if not claim["target"]),
        "stages": len(records),
        "seconds": [record["seconds"] for record in records if record],
        "spread": findings.spread(FIGURES["rollout"]),
        "assumed_luck": ASSUMED_LUCK,
    }
    sections = [results[name] | _section(name, findings) for name in EXPERIMENTS]
    texts = {
        REPORT: environment.get_template(REPORT).render(shared, sections=sections),
        CLAIMS: environment.get_template(CLAIMS).render(shared),
        **{f"results/{name}.json": json.dumps(one, indent=1) for name, one in results.items()},
    }
    for name, text in texts.items():
        with atomic(setup.folder / name) as scratch:
            scratch.write_bytes(text.encode(errors="replace"))
    return results


def _results(name: str, findings: Findings, judged: list[dict[str, Any]]) -> dict[str, Any]:
    experiment, setup = EXPERIMENTS[name], findings.setup
    stages = {stage.name: findings.result(stage.name) for stage in plan(setup, [name])}
    return {
        "format": FORMAT,
        "version": VERSION,
        "experiment": name,
        "title": experiment.title,
        "source": experiment.source,
        "preset": setup.preset,
        "budget": setup.budget.model_dump(mode="json", exclude={"pace"}),
        "complete": None not in stages.values(),
        "claims": [claim for claim in judged if claim["experiment"] == name],
        "figures": [
            row for contender in experiment.contenders if (row := _row(contender, name, findings))
        ],
        "stages": stages,
    }


def _row(contender: Contender, name: str, findings: Findings) -> dict[str, Any] | None:
    """Each figure's value for each finished seed, which is None where training failed."""
    columns = COLUMNS[EXPERIMENTS[name].measures]
    samples = {key: findings.sample(contender, FIGURES[key]) for key in columns}
    values = {
        key: None if sample.failed else sample.values.mean(1).tolist()
        for key, sample in samples.items()
        if sample
    }
    return contender._asdict() | {"label": contender.label, "values": values} if values else None


def _section(name: str, findings: Findings) -> dict[str, Any]:
    """What the page shows of an experiment beyond its JSON."""
    experiment, setup = EXPERIMENTS[name], findings.setup
    contenders = experiment.contenders
    drawn = (
        any(findings.runs(c, "rollouts") for c in contenders) and "rollouts" in experiment.measures
    )
    if name == "worlds":
        pictures = {
            f"{world}: {setup.world(world)}, {caption}": setup.path(f"{world}/views")
            / f"{view}.png"
            for view, caption in VIEWS.items()
            for world in WORLDS
        }
    else:
        pictures = {
            f"{c.world}: {c.method} {c.variant}": setup.path(setup.stage_name(c, 0, "latents"))
            / "clusters.png"
            for c in sorted(contenders, key=lambda c: c.method != "vae")
            if name in ("clusters", "control")
        }
    shown = {}
    for caption, path in pictures.items():
        if path.exists():
            with Image.open(path) as picture:
                shown[caption] = plots.webp(picture)
    return {
        "columns": {key: FIGURES[key].title for key in COLUMNS.get(experiment.measures, ())},
        "curves": plots.error_curves(findings, contenders) if drawn else None,
        "pictures": shown,
        "walks": _walks(experiment, findings) if name == "long" else [],
        "warnings": _warnings(experiment, findings),
    }


def _walks(experiment: Experiment, findings: Findings) -> list[dict[str, Any]]:
    """For each world, the curves and the strips. Walks are shown in order, however they went."""
    setup, worlds = findings.setup, []
    for world in WORLDS:
        if not (truth := findings.reference(world, "truth")):
            continue
        contenders = [c for c in experiment.contenders if c.world == world]
        rows = {"truth": f"{world}/long-walks"} | {
            contender.method: setup.stage_name(contender, 0, "long")
            for contender in contenders
            if "curve" in findings.runs(contender, "long").get(0, {})
        }
        strips = [
            {
                "title": title,
                "walk": walk,
                "steps": steps,
                "rows": {
                    k: plots.film_row(findings, name, walk, steps) for k, name in rows.items()
                },
            }
            for walk in range(min(SHOWN_WALKS, setup.budget.long_walks))
            for title, steps in long.strips(setup.budget.long_steps).items()
        ]
        curves = plots.long_curves(findings, contenders, truth)
        worlds.append({"world": world, "truth": truth, "curves": curves, "strips": strips})
    return worlds


def _warnings(experiment: Experiment, findings: Findings) -> list[str]:
    """Where training failed or doubted itself, and where the data fell short of the protocol."""
    found = []
    for contender in experiment.contenders:
        for seed, result in findings.runs(contender, "clone").items():
            survey = result.get("notes", {}).get("survey", {"holds": True})
            if trouble := result.get("failure") or (not survey["holds"] and survey["verdict"]):
                found.append(f"{contender.world} {contender.label}, seed {seed}: {trouble}.")
        for result in findings.runs(contender, "rollouts").values():
            found += result.get("notes", [])
    return list(dict.fromkeys(found))
