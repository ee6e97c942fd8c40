"""A Telnet session's process: a selectors loop around parts that do no I/O.

`worker` is the loop. `connection` moves bytes between the socket and the ring under the crash protocol, through
`wire`, `options`, `colours` and `masking`. `reading` and `dialogue/` are the tasks that wait on a `line`.
"""
