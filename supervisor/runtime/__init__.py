"""What every layer uses: `logs`, `events`, `folders`, `decoding`, `threads`, a `fifo_lock`, a `write_buffer`, errors.

It imports nothing else of the supervisor.
"""
