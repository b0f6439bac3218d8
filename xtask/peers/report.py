"""A run's results as a table and as a chart, and their place in the manual."""

import math
from dataclasses import dataclass
from pathlib import Path

from targets import COPY, FASTEST, Line
from timing import Timing

MANUAL = Path(__file__).resolve().parents[2] / "docs"


@dataclass
class Result:
    line: Line
    ours: Timing
    peers: dict[str, Timing]

    @property
    def fastest_peer(self) -> str | None:
        return min(self.peers, key=lambda name: self.peers[name].median, default=None)


def time_text(timing: Timing) -> str:
    decimals = max(0, 2 - math.floor(math.log10(timing.median)))
    return f"{timing.median:,.{decimals}f} ±{timing.spread:.0%}"


def verdict(result: Result, copy: Timing | None) -> str:
    limit, of = result.line.limit, result.line.of
    if limit is None:
        return ""
    if of == "µs":
        return f"≤ {limit:.0f} µs: " + ("met" if result.ours.median <= limit else "**missed**")
    other = (
        copy if of == COPY else result.peers.get(result.fastest_peer or "" if of == FASTEST else of)
    )
    if other is None:
        return f"≤ {limit} × {of}: not measured"
    ratio = result.ours.median / other.median
    return f"≤ {limit} × {of}: " + (
        f"{ratio:.2f}" if ratio <= limit else f"**{ratio:.2f}, missed**"
    )


def table(results: list[Result]) -> str:
    """Times in µs. A peer that is faster than tensorport is in bold."""
    names = list(dict.fromkeys(name for result in results for name in result.peers))
    copy = next((result.ours for result in results if result.line.row == "copy"), None)
    rows = [["Row", "tensorport", *names, "Target"], ["---", *["--:"] * (1 + len(names)), "---"]]
    for result in results:
        cells = [result.line.title, time_text(result.ours)]
        for peer in map(result.peers.get, names):
            wins = peer and peer.median < result.ours.median
            cells.append(
                "" if peer is None else f"**{time_text(peer)}**" if wins else time_text(peer)
            )
        rows.append([*cells, verdict(result, copy)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def chart(results: list[Result], title: str) -> str:
    """An SVG with a bar for each row: how many times faster or slower than the fastest peer."""
    middle, per_doubling, step, top = 380, 90, 22, 52
    bars = [(it, peer) for it in results if (peer := it.fastest_peer)]
    bottom = top + step * len(bars)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{title}</text>',
        f'<text x="{middle - 6}" y="42" text-anchor="end">slower than the fastest peer</text>',
        f'<text x="{middle + 6}" y="42">faster</text>',
    ]
    for at, (result, peer) in enumerate(bars):
        y, gain = top + step * at, result.peers[peer].median / result.ours.median
        length = min(abs(math.log2(gain)) * per_doubling, 300 if gain >= 1 else 170)
        start, colour = (middle, "#2a7ab0") if gain >= 1 else (middle - length, "#d1622b")
        label = f"{gain:.2f} × as fast as {peer}"
        parts += [
            f'<text x="10" y="{y + 13}">{result.line.title.replace("`", "")}</text>',
            f'<rect x="{start:.0f}" y="{y}" width="{length:.0f}" height="16" fill="{colour}"/>',
            f'<text x="{start + length + 6:.0f}" y="{y + 13}">{label}</text>',
        ]
    parts.append(f'<path d="M{middle} {top - 22}V{bottom}" stroke="black"/>')
    size = f'width="900" height="{bottom + 8}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def publish(section: str, text: str) -> None:
    """Replaces what stands between the section's two marks in the page on performance."""
    page, mark = MANUAL / "performance.md", f"<!-- {section} -->"
    before, _, after = page.read_text().split(mark)
    page.write_text(f"{before}{mark}\n{text}\n{mark}{after}")
