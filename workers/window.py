"""The size of a session's terminal, as a person would want to see it."""

from keepline.protocol.session import Settings

# By default a device is offered a window so large that it neither wraps nor pages. Nobody has such a screen.
UNBOUNDED = 1000
_USUAL_COLUMNS, _USUAL_ROWS = 160, 50


def visible_size(settings: Settings) -> tuple[int, int]:
    """Columns and rows."""
    columns, rows = settings.columns, settings.rows
    return columns if 0 < columns < UNBOUNDED else _USUAL_COLUMNS, rows if 0 < rows < UNBOUNDED else _USUAL_ROWS
