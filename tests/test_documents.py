"""The manual's code and the examples run, each in an empty directory.

`python tests/test_documents.py [PAGE...]` redraws the tutorials' pictures.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.portable

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorial-*.md"))


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def assert_runs(script, directory):
    done = subprocess.run([sys.executable, script], cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_page(page, directory):
    (directory / "page.py").write_text("\n".join(python_blocks(page)), "utf-8")
    return assert_runs("page.py", directory)


@pytest.mark.parametrize("page", [*filter(python_blocks, PAGES)], ids=lambda page: page.name)
@pytest.mark.slow
def test_page(page, tmp_path):
    run_page(page, tmp_path)
    if page in TUTORIALS:
        shown = re.findall(r"!\[.*?\]\((.*?)\)", page.read_text("utf-8"))
        assert sorted(shown) == sorted(picture.name for picture in tmp_path.glob("*.png")) != []


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda path: path.name
)
def test_example(script, tmp_path):
    assert_runs(script, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


if __name__ == "__main__":
    for page in [*map(Path, sys.argv[1:])] or TUTORIALS:
        with tempfile.TemporaryDirectory() as directory:
            print(run_page(page, Path(directory)), end="")
            for picture in Path(directory).glob("*.png"):
                shutil.copy(picture, page.parent)
