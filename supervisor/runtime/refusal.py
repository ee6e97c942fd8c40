"""How any layer refuses a command. It imports nothing, since every command starts with it."""


class Refusal(Exception):
    """Ends a command with one line on stderr."""
