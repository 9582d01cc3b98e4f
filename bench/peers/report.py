"""The table and plot of docs/benchmarks.md."""

import json
import re
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from harness import Timing, duration
from matplotlib.figure import Figure

import klrl

DOCS = Path(__file__).resolve().parents[2] / "docs"
SAVED = DOCS.parent / "build" / "peers"
PACKAGES = ["numpy", "scipy", "scikit-learn", "torch", "celer", "skglm", "glmstar", "adelie"]


def machine() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{cpu[1] if cpu else 'Unknown CPU'}, instruction set {klrl.build_info()['isa']}"


def save(name: str, timing: Timing, *, avx2: bool) -> None:
    path = _saved_at(name, avx2)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(asdict(timing)))


def load(name: str, *, avx2: bool) -> Timing:
    if not (path := _saved_at(name, avx2)).exists():
        raise SystemExit(f"{name} has not been measured; run.py {'--avx2 ' * avx2}{name} does that")
    return Timing(**json.loads(path.read_text()))


def _saved_at(name: str, avx2: bool) -> Path:
    return SAVED / ("avx2" if avx2 else "best") / f"{name}.json"


def line(timing: Timing, *on_avx2: Timing) -> str:
    peers = [f"{name} {duration(seconds)}" for name, seconds in timing.peers.items()]
    peers += [f"{name} misses the answer" for name in timing.wrong]
    cells = [
        timing.work,
        duration(timing.ours),
        peers[0],
        f"**{timing.ratio:.1f}**",
        *(f"{each.ratio:.1f}" for each in on_avx2),
        ", ".join(peers[1:]),
    ]
    return f"| {' | '.join(cells)} |"


def table(timings: list[Timing], on_avx2: list[Timing]) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return "\n".join(
        [
            f"{machine()}, one thread; {versions}.\n",
            "| Work | klrl | Fastest peer | Times faster | On AVX2 | Other peers |",
            "|---|--:|---|--:|--:|---|",
            *map(line, timings, on_avx2),
            "\n![Times faster than the fastest peer](benchmarks.png)",
        ]
    )


def plot(timings: list[Timing], on_avx2: list[Timing]) -> None:
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(timings)), layout="constrained")
    axes = figure.subplots()
    works = [timing.work.replace("`", "") for timing in timings]
    ratios, narrow = ([timing.ratio for timing in each] for each in (timings, on_avx2))
    axes.barh(works, [ratio - 1 for ratio in ratios], left=1, label="best instruction set")
    axes.scatter(narrow, works, marker="|", s=200, color="black", label="AVX2", zorder=3)
    for work, timing, other in zip(works, timings, narrow, strict=True):
        at = (max(timing.ratio, other, 1), work)
        text = f"{timing.ratio:.1f} × {timing.fastest_peer.strip('`')}"
        axes.annotate(text, at, xytext=(5, 0), textcoords="offset points", va="center", size=8)
    axes.set(xscale="log", xlim=(0.9 * min(1, *ratios, *narrow), 5 * max(*ratios, *narrow)))
    axes.set(xlabel="Times faster than the fastest peer, one thread", title=machine())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    figure.savefig(DOCS / "benchmarks.png", dpi=110)


def publish(section: str, text: str) -> None:
    """Replaces what stands between the page's `<!-- section -->` and `<!-- /section -->`."""
    page = DOCS / "benchmarks.md"
    start, end = f"<!-- {section} -->\n", f"<!-- /{section} -->"
    before, rest = page.read_text().split(start)
    page.write_text(f"{before}{start}{text}\n{rest[rest.index(end) :]}")
