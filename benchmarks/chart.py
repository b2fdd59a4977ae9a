"""Draws the main comparisons in docs/performance.svg, from the latest saved results."""

import json
from html import escape

from harness.project.manifests import ROOT

WIDTH, LABELS, LONGEST, ROW = 760, 230, 420, 24
OURS, THEIRS = "#1a73b8", "#9aa3ad"
TEXT = 'font-family="sans-serif" font-size="14" fill="#24292f"'


def panels(results):
    library, images, node = (
        json.loads((results / f"{name}.json").read_text()) for name in ("library", "images", "node")
    )
    names = {"kopf": "kopf", "bare": "a bare aiohttp loop", "tkm": "TKM's library"}
    pulls = {
        "crane, mcv's format": "crane, from mcv's image",
        "agent, mcv's format": "TKM, from mcv's image",
        "agent, repacked": "TKM, from its own",
    }
    cold, own, ours = node["Triton's seconds"].values()
    return [
        (
            "Triton compiles six kernels",
            "s",
            {"with no cache": cold, "on its own warm cache": own, "on a TKM volume": ours},
        ),
        (
            "A node fetches a 94 MB vLLM cache",
            "s",
            {label: images["qwen"][way]["seconds"] for way, label in pulls.items()},
        ),
        (
            "A controller updates 5,000 objects",
            "s of CPU",
            {label: library["5000"][peer]["cpu"] for peer, label in names.items()},
        ),
    ]


def draw(results):
    shapes, y = [], 8
    for title, unit, bars in panels(results):
        y += ROW
        shapes.append(f'<text x="16" y="{y}" font-weight="600">{escape(title)}</text>')
        for label, value in bars.items():
            y = y + ROW
            length = max(2, round(LONGEST * value / max(bars.values())))
            colour = OURS if "TKM" in label else THEIRS
            shapes += [
                f'<text x="{LABELS - 10}" y="{y}" text-anchor="end">{escape(label, quote=False)}</text>',
                f'<rect x="{LABELS}" y="{y - 13}" width="{length}" height="16" fill="{colour}"/>',
                f'<text x="{LABELS + length + 8}" y="{y}">{value:.{2 if value < 1 else 3}g} {unit}</text>',
            ]
        y += ROW // 2
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 8}" {TEXT}>'
    background = '<rect width="100%" height="100%" fill="white"/>'
    (ROOT / "docs/performance.svg").write_text("\n".join([frame, background, *shapes, "</svg>\n"]))
