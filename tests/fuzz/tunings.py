"""Other settings of the compiler's heuristics, under which small programs go where only large or odd ones would.

Whether a transformation is right must not depend on whether it pays.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import inf
from unittest.mock import patch

from jaxsimp.imp.ir import Parallel
from jaxsimp.imp.vector_loop import VectorLoop

LOW_THRESHOLDS = {
    "sharing.MIN_EQUATIONS": 2,
    "sharing.MIN_SAVED_EQUATIONS": 2,
    "nests.MIN_DEPTH": 2,
    "nests.MIN_AREA": 18,
    "passes.deep.DEEP": 12,
    "passes.deep.SLAB_DEPTH": 4,
    "passes.distribute.MIN_SIZE": 4,
    "passes.distribute.MIN_WORK": 0,
    "passes.distribute.MIN_LOOP_WORK": 0,
    "passes.distribute.WORK_PER_VALUE": 0,
    "passes.inline.MIN_OUTER_SIZE": 64,
    "passes.inline.MIN_GROWTH": 2,
    "passes.layout.MIN_REUSE": 2,
    "passes.privatize.POINTS_PER_PART": 4,
    "passes.privatize.POINTS_PER_ELEMENT": 1,
    "passes.stream.MIN_COLUMNS": 2,
    "passes.stream.MIN_ROWS": 9,
    "passes.stream.MIN_MADE_BYTES": 0,
    "passes.stream.MIN_GIVEN_BYTES": 0,
    "passes.unroll_policy.MIN_UNSTORED_SIZE": 64,
    "imp.bufferize.COPIED_CARRY_BYTES": 32,
    "imp.outline.MAX_BLOCK": 60,
    "imp.outline.SEGMENT_OF_LOOPS": 15,
    "imp.outline.SEGMENT_OF_SCALARS": 30,
    "imp.places.MIN_COMPONENT_LENGTH": 8,
    "imp.schedule.THREADED_COST": 400,
    "imp.schedule.LONG_TASK_COST": 4000,
    "imp.tile.CACHED_PANEL_BYTES": 256,
    "imp.tile.MIN_TILES_PER_PACK": 2,
    "imp.vectorize.Parallel": lambda count, body, _: Parallel(count, body, inf),  # or the pool would decline it
    "imp.vectorize.REDUCTION_TASK_COST": 100,
}


def _cheap_plan(loop, width, usual=VectorLoop.plan):
    """Beside this, a scalar loop's own overhead is dear, so the outermost loop of a nest runs across the lanes."""
    plan = usual(loop, width)
    return replace(plan, cost=plan.cost / 1000)


TUNINGS = {
    "usual": {},
    "low thresholds": LOW_THRESHOLDS,
    "outer lanes": {"imp.vector_loop.VectorLoop.plan": _cheap_plan, "passes.unbatch.STREAMED_WORK": 0},
}


@contextmanager
def patched(replacements):
    """Takes names within the package."""
    with ExitStack() as stack:
        for name, value in replacements.items():
            stack.enter_context(patch(f"jaxsimp.{name}", value))
        yield
