"""How a survey ends without a map."""


class NoSurvey(Exception):
    """The data does not fit the survey's premise. The message says how."""
