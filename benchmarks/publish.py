"""Turns the rows of `compare.py --json` into the table and the chart of docs/performance.md.

python benchmarks/publish.py rows.json --chart docs/lead.svg
"""

import argparse
import json
import math
from pathlib import Path

PEERS = {"numpy": "NumPy", "jax": "JAX", "torch": "torch", "numba": "Numba", "numba_par": "Numba parallel"}
COLOURS = {"small": "#9ecae1", "medium": "#4292c6", "large": "#08306b"}
TITLE = "Lead over the fastest of NumPy, JAX, torch.compile and Numba"
LEFT, PER_DOUBLING, ROW, TOP = 190, 78, 22, 58


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def table(workloads: dict[str, dict[str, dict]]) -> str:
    lines = [
        f"| Workload | {' | '.join(f'{size.capitalize()} | Lead' for size in COLOURS)} |",
        "|---" + "|--:|---" * 3 + "|",
    ]
    for name, sizes in workloads.items():
        cells = []
        for seconds, lead in ((sizes[size]["seconds"], sizes[size]["lead"]) for size in COLOURS):
            peer = min(seconds.keys() & PEERS.keys(), key=seconds.get)
            cells += [duration(seconds["fuseir"]), f"{lead:.2f}x {PEERS[peer]}"]
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(workloads: dict[str, dict[str, dict]]) -> str:
    def across(lead: float) -> float:
        return LEFT + PER_DOUBLING * (math.log2(lead) + 1)

    doublings = math.ceil(math.log2(max(row["lead"] for sizes in workloads.values() for row in sizes.values())))
    width, bottom = across(2**doublings) + 30, TOP + ROW * len(workloads)
    parts = [f'<rect width="{width:.0f}" height="{bottom + 28}" fill="white"/>']
    parts.append(f'<text x="12" y="22" font-size="14" font-weight="bold">{TITLE}</text>')
    for at, (size, colour) in enumerate(COLOURS.items()):
        parts.append(
            f'<circle cx="{LEFT + 90 * at}" cy="40" r="5" fill="{colour}"/>'
            f'<text x="{LEFT + 90 * at + 10}" y="44">{size}</text>'
        )
    for lead in (2.0**power for power in range(-1, doublings + 1)):
        parts.append(f'<path d="M{across(lead):.0f} {TOP}V{bottom}" stroke="{"#444" if lead == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{across(lead):.0f}" y="{bottom + 17}" text-anchor="middle">{lead:g}x</text>')
    for at, (name, sizes) in enumerate(workloads.items()):
        y = TOP + ROW * at + ROW // 2
        parts.append(f'<text x="{LEFT - 14}" y="{y + 4}" text-anchor="end">{name}</text>')
        parts += [
            f'<circle cx="{across(sizes[size]["lead"]):.1f}" cy="{y}" r="5" fill="{COLOURS[size]}"/>'
            for size in COLOURS
        ]
    style = 'font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom + 28}" {style}>'
    return "\n".join([head, *parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    options = parser.parse_args()
    workloads: dict[str, dict[str, dict]] = {}
    for row in json.loads(options.rows.read_text()):
        workloads.setdefault(row["workload"], {})[row["size"]] = row
    print(table(workloads))
    if options.chart:
        options.chart.write_text(chart(workloads))


if __name__ == "__main__":
    main()
