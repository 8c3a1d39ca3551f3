"""What each primitive means in SimpIR, one file a family. Importing a family adds its rules to the table."""

from jaxsimp.rules import control as control
from jaxsimp.rules import elementwise as elementwise
from jaxsimp.rules.table import RULES as RULES


def has_rule(primitive: str) -> bool:
    return primitive in RULES
