"""The benchmark's shares as an SVG bar chart."""

_COLOURS = ("#1f6fb2", "#9dc3e6")
_LEFT, _BAR, _PIXELS = 150, 18, 460


def svg(shares, reference):
    """`shares` maps each case to a mapping of variant to its share of the reference's time."""
    unit = _PIXELS / max(1, *(share for case in shares.values() for share in case.values()))
    parts, y = [], 56
    for name, case in shares.items():
        parts.append(f'<text x="{_LEFT - 10}" y="{y + _BAR + 4}" text-anchor="end">{name}</text>')
        for colour, share in zip(_COLOURS, case.values(), strict=True):
            width = max(share, 0) * unit
            parts.append(
                f'<rect x="{_LEFT}" y="{y}" width="{width:.0f}" height="{_BAR - 2}"'
                f' fill="{colour}"/>'
                f'<text x="{_LEFT + width + 5:.0f}" y="{y + 13}">{share:.2f}</text>'
            )
            y += _BAR
        y += 12
    for index, variant in enumerate(next(iter(shares.values()))):
        x = _LEFT + index * 130
        parts.append(
            f'<rect x="{x}" y="30" width="12" height="12" fill="{_COLOURS[index]}"/>'
            f'<text x="{x + 17}" y="41">{variant}</text>'
        )
    mark = f"{_LEFT + unit:.0f}"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y + 20}"'
            ' font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<text x="{_LEFT}" y="18" font-weight="bold">Added start time; less is better</text>',
            *parts,
            f'<path d="M{mark} 50V{y - 4}" stroke="#555" stroke-dasharray="4"/>',
            f'<text x="{mark}" y="{y + 10}" text-anchor="middle">{reference} = 1</text>',
            "</svg>\n",
        ]
    )
