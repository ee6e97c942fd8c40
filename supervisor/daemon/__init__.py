"""`keepline serve`: one supervisor that many clients share, and whose sessions outlive it.

`start` takes the `lock` and the `listeners`, `running` serves until a stop or a `succession`, and `local` is the Unix
socket. HTTP and WebSocket are in `network`.
"""
