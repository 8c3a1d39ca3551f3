"""The optimiser, one pass a file. `pipeline.py` lists them in order."""

from jaxsimp.passes.pipeline import optimize

__all__ = ["optimize"]
