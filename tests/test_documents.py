"""The manual's code and the examples run, each in an empty directory."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.portable

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def assert_runs(script, directory):
    done = subprocess.run([sys.executable, script], cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [*filter(python_blocks, PAGES)], ids=lambda page: page.name)
def test_page(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(python_blocks(page)), "utf-8")
    assert_runs("page.py", tmp_path)


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda path: path.name
)
def test_example(script, tmp_path):
    assert_runs(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
