"""The lab's one error."""


class LabError(Exception):
    """The lab could not do what was asked. This is never a finding about sparkctl."""
