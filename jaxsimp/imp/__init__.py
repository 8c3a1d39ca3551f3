"""The imperative stages: buffers, tiles, vector lanes, threads and the memory plan. See `program.py`."""
