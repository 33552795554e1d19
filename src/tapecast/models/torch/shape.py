"""What a network is told of its data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    inputs: int  # channels per step: any modes first, the day's constants last
    signed: int  # the first channels after any modes, which change sign in the mirror
    constants: int
    outputs: int  # one per label, the shortest horizon first
    stocks: int  # seen in training; the id `stocks` stands for any other
    names: tuple[str, ...] = ()  # of the channels
