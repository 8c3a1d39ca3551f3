"""What runs in the process: the JIT, the Python entry point, the thread pool and callbacks."""

from jaxsimp.runtime.versions import require_known_versions

require_known_versions()
