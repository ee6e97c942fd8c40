"""Fleet runs: the same commands on many devices, stored in a table.

`tools` checks a call and starts a `run`; `visit` takes one device through it. `runs`, `journal` and `table` know
nothing of calls, so that the core can hold them; the rest builds on `supervisor.tools`.
"""
