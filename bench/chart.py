"""Draws the comparisons with the peers as one SVG, which reads on a light or a dark page."""

from collections.abc import Mapping

_PANELS = [
    ("Point query, ms (less is better)", "point", "ms", ["keepline", "dbhub", "reference"]),
    ("All 3,503 tracks, ms (less is better)", "tracks", "ms", ["keepline", "dbhub", "reference"]),
    ("50 in flight, calls a second (more is better)", "in_flight", "per_s", ["keepline", "dbhub", "reference"]),
    ("One command on frr, ms (less is better)", "command", "ms", ["keepline", "mctelnet", "netmiko"]),
]
_PANEL_WIDTH, _PANEL_HEIGHT, _LONGEST_BAR = 400, 130, 230


def chart(figures: Mapping[str, float]) -> str:
    shapes = []
    for number, (title, work, unit, names) in enumerate(_PANELS):
        left, top = 20 + number % 2 * _PANEL_WIDTH, 30 + number // 2 * _PANEL_HEIGHT
        values = [figures[f"{work}.{name}_{unit}"] for name in names]
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for row, (name, value) in enumerate(zip(names, values, strict=True)):
            y, length = top + 16 + row * 26, max(2, round(value / max(values) * _LONGEST_BAR))
            colour, label = (
                "#1f6feb" if name == "keepline" else "#9aa4b2",
                f"{value:,.0f}" if value > 99 else f"{value:.3g}",
            )
            shapes.append(f'<text x="{left}" y="{y + 14}">{name}</text>')
            shapes.append(f'<rect x="{left + 80}" y="{y}" width="{length}" height="18" rx="2" fill="{colour}"/>')
            shapes.append(f'<text x="{left + 86 + length}" y="{y + 14}">{label}</text>')
    size = f'width="{2 * _PANEL_WIDTH}" height="{2 * _PANEL_HEIGHT + 10}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([head, f'<rect {size} rx="8" fill="#ffffff"/>', *shapes, "</svg>\n"])
