"""Bars, as SVG."""

from html import escape

WIDTH, LABELS, BARS, ROW = 740, 230, 430, 24


def chart(panels, ours):
    """`panels` maps a title to rows of a label, a value and that value as text."""
    shapes, y = [], 8
    for title, rows in panels.items():
        y += ROW
        shapes.append(f'<text x="12" y="{y}" font-weight="600">{escape(title)}</text>')
        most = max(abs(value) for _, value, _ in rows)
        for label, value, text in rows:
            y += ROW
            length = max(2, BARS * value / most)
            fill = "#1f6feb" if label == ours else "#b1bac4"
            shapes += [
                f'<text x="{LABELS - 10}" y="{y}" text-anchor="end">{escape(label)}</text>',
                f'<rect x="{LABELS}" y="{y - 13}" width="{length:.0f}" height="17" rx="2" fill="{fill}"/>',
                f'<text x="{LABELS + length + 8:.0f}" y="{y}">{escape(text)}</text>',
            ]
        y += 12
    size = f'viewBox="0 0 {WIDTH} {y + 8}" font-family="sans-serif" font-size="13" fill="#1f2328"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', background, *shapes, "</svg>\n"])
