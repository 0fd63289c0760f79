"""Draws a trace of tensorctl's as SVG, for the docs: draw_timeline.py TRACE > PICTURE."""

import json
import sys
from html import escape
from pathlib import Path
from typing import Any

LEFT, WIDTH, ROW, TOP, LETTER = 130, 1060, 15, 48, 5.6
COLOURS = {
    "request": "#b9d3ee",
    "handler": "#cfe6c4",
    "queue": "#e3e3e3",
    "transfer": "#d9c7ec",
    "op": "#f6bd6b",
    "backward": "#f29e94",
}
OTHER = "#efe3a3"
Event = dict[str, Any]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}"{style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{ROW - 2}" fill="{colour}" '
        'stroke="#777" stroke-width=".3"/>'
    )


def stack(slices: list[Event], top: int) -> int:
    """Gives each slice of one track its `y`, and returns the track's bottom."""
    ends: list[float] = []
    for event in slices:
        ends = [end for end in ends if end > event["ts"]]
        event["y"] = top + ROW * len(ends)
        ends.append(event["ts"] + event["dur"])
    return max(int(event["y"]) for event in slices) + ROW


def draw_tracks(events: list[Event], slices: list[Event]) -> tuple[list[str], int]:
    parts, y = [], TOP
    for event in events:
        if event["ph"] == "M" and event["name"] == "process_name":
            y += 8
            parts.append(f'<path d="M0 {y - 4}H{LEFT + WIDTH}" stroke="#aaa"/>')
            parts.append(text(6, y + 10, event["args"]["name"], ' font-weight="bold"'))
        elif event["ph"] == "M" and event["name"] == "thread_name":
            parts.append(text(52, y + 10, event["args"]["name"], ' fill="#555"'))
            y = stack([it for it in slices if it["tid"] == event["tid"]], y) + 2
    return parts, y


def draw_slices(slices: list[Event], scale: float) -> list[str]:
    parts, arrows = [], []
    by_id = {event["args"]["id"]: event for event in slices}
    for event in slices:
        x, y, width = LEFT + event["ts"] * scale, event["y"], max(event["dur"] * scale, 0.8)
        parts.append(box(x, y, width, COLOURS.get(event["cat"], OTHER)))
        if width > 4 * LETTER:
            parts.append(text(x + 2, y + 10, event["name"][: int((width - 2) / LETTER)]))
        request = by_id.get(event["args"].get("parent"))
        if event["cat"] == "handler" and request:
            start = f"{LEFT + request['ts'] * scale:.1f} {request['y'] + ROW // 2}"
            arrows.append(f'<path d="M{start}L{x:.1f} {y + ROW // 2}" class="arrow"/>')
    return parts + arrows


def draw_heading(length: float, scale: float) -> list[str]:
    parts = []
    for index, (category, colour) in enumerate(COLOURS.items()):
        x = LEFT + 90 * index
        parts += [box(x, 6, ROW, colour), text(x + ROW + 4, 16, category)]
    step = next(
        n * 10**power for power in range(12) for n in (1, 2, 5) if n * 10**power > length / 12
    )
    ticks = range(0, int(length * 0.97), step)
    return parts + [
        text(LEFT + tick * scale - 1, TOP - 4, f"| {tick / 1000:g} ms") for tick in ticks
    ]


def main() -> None:
    events = json.loads(Path(sys.argv[1]).read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    length = max(event["ts"] + event["dur"] for event in slices)
    scale = WIDTH / length
    tracks, height = draw_tracks(events, slices)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 10} {height + 6}" '
        'font-family="sans-serif" font-size="10">',
        "<style>.arrow{stroke:#235;stroke-width:.5;opacity:.6;marker-end:url(#tip)}</style>",
        '<marker id="tip" markerWidth="9" markerHeight="8" refX="8" refY="4" orient="auto">'
        '<path d="M0 1L8 4L0 7z" fill="#235"/></marker>',
        '<rect width="100%" height="100%" fill="#fff"/>',
        *draw_heading(length, scale),
        *tracks,
        *draw_slices(slices, scale),
        "</svg>",
        sep="\n",
    )


if __name__ == "__main__":
    main()
