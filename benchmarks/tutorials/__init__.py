"""Programs after the tutorials of JAX's libraries, chosen to differ in primitives and control flow.

They have the form of those in `ecosystem.py`: each builder imports its own library and returns `(fn, args)`.
"""

from . import equations, inference, networks, physics, solvers  # noqa: F401  They fill the registry.
