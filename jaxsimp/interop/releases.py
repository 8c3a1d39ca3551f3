"""The private modules of JAX that the rules of `jaxsimp_call` use, and the releases that those are written for."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import jax

from jaxsimp.errors import Error, UnsupportedError

KNOWN = ((0, 10), (0, 12))
RELEASE = jax.__version_info__[:2]
IS_OLDER = KNOWN[0] >= RELEASE


@contextmanager
def blaming_an_unknown_release() -> Iterator[None]:
    """Another release may well work, so it is refused only once something has failed on it."""
    try:
        yield
    except Exception as error:
        if RELEASE in KNOWN or isinstance(error, Error):
            raise
        known = " and ".join(f"{major}.{minor}" for major, minor in KNOWN)
        raise UnsupportedError(
            f"jaxsimp's transformation rules are written for jax {known}, and failed on jax {jax.__version__} with "
            f"{type(error).__name__}: {error}"
        ) from error


# Their signatures differ between the releases, so no one type fits them.
with blaming_an_unknown_release():
    ad: Any = import_module("jax._src.interpreters.ad")
    batching: Any = import_module("jax._src.interpreters.batching")
    checkify: Any = import_module("jax._src.checkify")
    core: Any = import_module("jax._src.core")
    discharge: Any = import_module("jax._src.state.discharge")
    partial_eval: Any = import_module("jax._src.interpreters.partial_eval")
    remat: Any = import_module("jax._src.interpreters.remat")
