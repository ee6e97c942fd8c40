"""Talking to a command line: prompts, echo, pagers, questions and logins.

Nothing here does I/O. A task sees its session through `keepline.workers.telnet.line.Line`, and starts in `run.py`
or `login.py`; `conversation.py` does the typing and waiting for both.
"""
