"""The claims of `claims.toml`, each set beside our figures."""

from math import isfinite
from typing import Any

from worldclone.apps.reproduce import verdicts
from worldclone.apps.reproduce.budget import read_table
from worldclone.apps.reproduce.experiments import Contender
from worldclone.apps.reproduce.findings import FIGURES, Findings
from worldclone.apps.reproduce.verdicts import Sample
from worldclone.models.parts import Config
from worldclone.scoring.summary import figure


class Case(Config):
    """One comparison. Contenders are written as `method [dynamics [variant]]`."""

    world: str = "M9x9"
    figure: str = "rollout"
    of: str = "grwm"
    against: str | None = None
    """Without it, the bounds apply to the figure itself."""
    above: float | None = None
    below: float | None = None
    published: str = ""

    def sides(self) -> list[Contender]:
        return [Contender(self.world, *side.split()) for side in (self.of, self.against) if side]


class Claim(Config):
    experiment: str
    source: str
    says: str
    target: bool
    """Whether it is an aim of this project, and no claim of the paper."""
    cases: list[Case]


def load_claims() -> list[Claim]:
    """What a claim gives of a case's keys holds for all of its cases."""
    claims = []
    for entry in read_table("claims.toml")["claim"]:
        shared = {key: entry.pop(key) for key in Case.model_fields if key in entry}
        cases = [shared | case for case in entry.pop("cases", [{}])]
        claims.append(Claim.model_validate({"target": False, **entry, "cases": cases}))
    return claims


def judge(claim: Claim, findings: Findings) -> dict[str, Any]:
    cases = [_judge_case(case, findings) for case in claim.cases]
    verdict = verdicts.overall(case["verdict"] for case in cases)
    return claim.model_dump() | {"cases": cases, "verdict": verdict}


def show(sample: Sample | None) -> str:
    if sample is None:
        return ""
    return "failed" if sample.failed else figure(sample.mean)


def _judge_case(case: Case, findings: Findings) -> dict[str, Any]:
    measured = FIGURES[case.figure]
    samples = [findings.sample(side, measured) for side in case.sides()]
    bounds = {">": case.above, "<": case.below}
    row = case.model_dump() | {
        "compares": f"{case.world} {measured.title}: "
        + " ÷ ".join(filter(None, (case.of, case.against))),
        "rule": " and ".join(f"{sign} {b:g}" for sign, b in bounds.items() if b is not None),
    }
    found = [sample for sample in samples if sample]
    if len(found) < len(samples):
        return row | {"ours": "", "ratio": None, "interval": None, "verdict": verdicts.NOT_RUN}
    of, against = [*found, verdicts.constant(1)][:2]
    spread = findings.spread(measured)
    value, low, high = verdicts.ratio(of, against, spread)
    known = isfinite(value) and not (of.failed or against.failed)
    return row | {
        "ours": " ÷ ".join(map(show, found)),
        "ratio": value if known else None,
        "interval": [low, high] if known else None,
        "seeds": [len(sample.values) for sample in found if sample.trained],
        "seed_spread": spread.deviation if spread else None,
        "verdict": verdicts.decide(low, high, case.above, case.below),
    }
