"""The pool that does slow text work, so that no session's process pays for it. `worker` is its table of jobs.

`history` pages through a session's `stream`, cut into `blocks`, to fill a `page`; `grep` searches the blocks that
`needles` cannot rule out. `screen` replays a tail on a `terminal`. `parsing` runs the TextFSM templates that
`templates` finds. pyte and textfsm are imported on first use.
"""
