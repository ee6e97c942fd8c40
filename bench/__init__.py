"""Measurements and proofs that are too slow, or too dependent on the machine, to be tests.

`python -m bench` runs them all. Each module also runs alone, and checks every answer that it times.
"""
