"""What runs in the process: the JIT, the Python entry point, the thread pool and callbacks."""
