"""The audit log: one line for each call, and an intent on the disk before anything is typed or written.

`records` is the format, and `log` the way to the disk from the event loop. The rest blocks: `files` appends and
rotates, `intents` holds the changes under way, and `archive` keeps each owner's share of what rotation removes.
"""
