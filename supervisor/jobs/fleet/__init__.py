"""What a fleet run keeps: the list of `runs`, their `passwords`, `report`, `table`, `store` and `journal`.

The calls that start and drive a run are in `tools/fleet*.py`. It may import what `jobs` may.
"""
