"""Random programs, compared with JAX. `python -m fuzz --help`, with this directory's parent on the path."""
