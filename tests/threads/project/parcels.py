from dataclasses import dataclass


@dataclass
class Listed:
    label: str


@dataclass
class Unlisted:
    label: str


class Opaque:
    """Only pickle can store one."""

    def __init__(self, label):
        self.label = label
