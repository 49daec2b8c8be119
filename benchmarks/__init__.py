"""Measurements of Mahalo and its peers. `python -m benchmarks --help` lists the speed groups."""
