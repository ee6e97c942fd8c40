"""Who may do what: callers and their roles, hosts, typed lines, tokens, approvals, and the audit log.

Paths are checked by the worker that opens them, against the scope that `caller` draws up.
It may import `config` and `runtime`.
"""
