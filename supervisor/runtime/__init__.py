"""What every layer uses: `logs`, `events`, `folders`, `decoding`, a `fifo_lock`, a `write_buffer`, and common errors.

It imports nothing else of the supervisor.
"""
