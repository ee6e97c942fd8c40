"""`keepline serve`: one supervisor that many clients share, and whose sessions outlive it.

`start` takes the `lock` and the `listeners`, `running` serves until a stop or a restart, and `local` is the socket.
"""
