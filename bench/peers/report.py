"""The table and plot of docs/benchmarks.md."""

import re
from importlib.metadata import version
from pathlib import Path

from harness import Timing, duration
from matplotlib.figure import Figure

import klrl

DOCS = Path(__file__).resolve().parents[2] / "docs"
PACKAGES = ["numpy", "scipy", "scikit-learn", "torch", "celer", "skglm"]


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{cpu[1] if cpu else 'Unknown CPU'}, instruction set {klrl.build_info()['isa']}"


def line(timing: Timing) -> str:
    peers = [f"{name} {duration(seconds)}" for name, seconds in timing.peers.items()]
    peers += [f"{name} misses the answer" for name in timing.wrong]
    cells = [
        timing.row.work,
        duration(timing.ours),
        peers[0],
        f"**{timing.ratio:.3g}**",
        f"{timing.row.target:g}" + ("" if timing.ratio >= timing.row.target else ", missed"),
        ", ".join(peers[1:]),
    ]
    return f"| {' | '.join(cells)} |"


def header() -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"{machine()}, one thread; {versions}.\n\n"
        "| Work | klrl | Fastest peer | Times faster | Target | Other peers |\n"
        "|---|--:|---|--:|---|---|"
    )


def plot(timings: list[Timing]) -> None:
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(timings)), layout="constrained")
    axes = figure.subplots()
    works = [timing.row.work.replace("`", "") for timing in timings]
    axes.barh(works, [timing.ratio - 1 for timing in timings], left=1, label="measured")
    targets = [timing.row.target for timing in timings]
    axes.scatter(targets, works, marker="|", s=200, color="black", label="target", zorder=3)
    for work, timing in zip(works, timings, strict=True):
        at = (max(timing.ratio, timing.row.target, 1), work)
        text = f"{timing.ratio:.3g} × {timing.fastest_peer}"
        axes.annotate(text, at, xytext=(5, 0), textcoords="offset points", va="center", size=8)
    ratios = [1, *targets, *(timing.ratio for timing in timings)]
    axes.set(xscale="log", xlim=(0.9 * min(ratios), 8 * max(ratios)))
    axes.set(xlabel="Times faster than the fastest peer, one thread", title=machine())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    figure.savefig(DOCS / "benchmarks.png", dpi=110)


def publish(section: str, text: str) -> None:
    """Replaces what stands between the page's `<!-- section -->` and `<!-- /section -->`."""
    page = DOCS / "benchmarks.md"
    start, end = f"<!-- {section} -->\n", f"<!-- /{section} -->"
    before, rest = page.read_text().split(start)
    page.write_text(f"{before}{start}{text}\n{rest[rest.index(end) :]}")
