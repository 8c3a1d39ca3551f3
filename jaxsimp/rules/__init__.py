"""What each primitive means in SimpIR, one file a family. Importing a family adds its rules to the table."""

from jaxsimp.rules import bit_generator as bit_generator
from jaxsimp.rules import complex_arrays as complex_arrays
from jaxsimp.rules import complex_elementwise as complex_elementwise
from jaxsimp.rules import contractions as contractions
from jaxsimp.rules import control as control
from jaxsimp.rules import cotangents as cotangents
from jaxsimp.rules import cumulative as cumulative
from jaxsimp.rules import elementwise as elementwise
from jaxsimp.rules import fft as fft
from jaxsimp.rules import gather_scatter as gather_scatter
from jaxsimp.rules import joining as joining
from jaxsimp.rules import layout as layout
from jaxsimp.rules import linalg as linalg
from jaxsimp.rules import narrow_bits as narrow_bits
from jaxsimp.rules import ragged as ragged
from jaxsimp.rules import random as random
from jaxsimp.rules import reductions as reductions
from jaxsimp.rules import refs as refs
from jaxsimp.rules import slicing as slicing
from jaxsimp.rules import sorting as sorting
from jaxsimp.rules import transcendental as transcendental
from jaxsimp.rules import windows as windows
from jaxsimp.rules.table import RULES as RULES
from jaxsimp.rules.table import has_rule as has_rule
