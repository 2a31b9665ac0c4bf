"""Races against other k-means libraries. Run `python -m benchmarks --help`."""
