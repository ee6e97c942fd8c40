"""`keepline serve`: one supervisor that many clients share, and whose sessions outlive it.

`start` takes the `lock` and the `listeners`, may do the `detaching`, and `running` serves until a stop or a
`reexec`. `options` and `local_user` are the start of every command.
It may import `transports` and the layers below.
"""
