"""The SQLite worker. It may import apsw, `keepline.protocol` and the modules that all workers share.

`worker` names a handler for each tool. A handler borrows a connection (`connections`, from the cache in `handles`),
runs the caller's SQL one statement at a time (`lexer`, `statements`), and encodes rows (`pages`, `values`).
The spawner imports all of this before it forks, so nothing here runs SQL at import.
"""
