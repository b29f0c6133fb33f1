"""How a survey ends without a map."""

LEAST_REGISTERED = 0.5


class NoSurvey(Exception):
    """The data does not fit the survey's premise. The message says how."""


def require_registered(share: float) -> None:
    if share < LEAST_REGISTERED:
        raise NoSurvey(f"only {share:.0%} of the trajectories fit on one map")
