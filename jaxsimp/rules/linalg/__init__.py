"""Factorisations and solves. Small matrices get generated code, which fuses and runs across lanes; large ones LAPACK.

Each algorithm is written for one matrix, real or complex, and `matrices.each_matrix` puts the batch round it.
JAX itself defines `qr` and `symmetric_product` by other primitives, and the front end expands them.
"""

from jaxsimp.rules.linalg import cholesky as cholesky
from jaxsimp.rules.linalg import householder as householder
from jaxsimp.rules.linalg import lu as lu
from jaxsimp.rules.linalg import spectral as spectral
from jaxsimp.rules.linalg import triangular as triangular
from jaxsimp.rules.linalg import tridiagonal as tridiagonal
