"""What the schemas of every group are made of."""

from dataclasses import dataclass
from typing import Annotated

from edgewise.schema.rules import (
    NOT_EMPTY,
    at_least,
    between,
    one_of,
)

Fraction = Annotated[float, between(0, 1)]
OptionalFraction = Annotated[float | None, between(0, 1)]
ProtocolName = Annotated[str, one_of("coco", "voc", "voc07", "proposals")]
Count = Annotated[int, at_least(1)]
OptionalCount = Annotated[int | None, at_least(1)]
OptionalPath = Annotated[str | None, NOT_EMPTY]
Seed = Annotated[int, between(0, 2**63 - 1)]


@dataclass
class Component:
    """`_target_` names a class or function, and the other fields are its keyword arguments."""

    _target_: str
