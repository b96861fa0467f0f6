"""The manual's `python` blocks run, in order and in one namespace a page. Fragments are fenced as `py`.

A how-to page that starts from `sample_files.py` is followed as a reader would: its commands run too, and its blocks
with a title are saved under that name.
"""

import os
import re
import runpy
import shlex
import shutil
import sys
import sysconfig
import warnings
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import pytest

import mammoth_dask as md
from mammoth_dask import cli

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = {page: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]}
BLOCK = re.compile(r'^```(?P<language>\w+)(?: title="(?P<title>.*?)")?\n(?P<source>.*?)^```$', re.MULTILINE | re.DOTALL)


def run_command(line, monkeypatch):
    """Run it in this process, which has the library imported and compiled already."""
    program, *arguments = shlex.split(line)
    if program == "mammoth-dask":
        assert not cli.main(arguments, standalone_mode=False)
    else:
        assert program == "python"
        monkeypatch.setattr(sys, "argv", arguments)
        runpy.run_path(arguments[0], run_name="__main__")


RUN_HERE = [page for page in PAGES if "```python\n" in PAGES[page] and page.name != "cloud.md"]
"""test_cloud.py follows the page that needs a gateway."""


SLOW = {"external-model.md", "wrf.md", "stations.md", "ocean.md", "groundwater.md", "parameters.md", "scoring.md"}


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.name in SLOW else []) for page in RUN_HERE],
)
def test_examples_run(page, tmp_path, monkeypatch):
    text = PAGES[page]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))  # as in a notebook
    if is_how_to := "\npython sample_files.py" in text:
        shutil.copy(DOCS / "sample_files.py", tmp_path)
        monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)  # for a job's "python"
        warnings.simplefilter("error", UserWarning)
    for block in BLOCK.finditer(text):
        if block["language"] == "python":
            padding = "\n" * text.count("\n", 0, block.start("source"))  # so that tracebacks have the page's lines
            exec(compile(padding + block["source"], page, "exec"), vars(main))
        elif is_how_to and block["title"]:
            Path(block["title"]).write_text(block["source"], encoding="utf-8")
        elif is_how_to and block["language"] == "sh":
            run_command(block["source"], monkeypatch)
    plt.close("all")
    if is_how_to:
        (picture,) = tmp_path.glob("*.png")
        assert f"(images/{picture.name})" in text


def test_the_swath_page_on_its_real_granule(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(next((data / "hdf5-plain").glob("2A*.HDF5")), tmp_path)
    names = {}
    for block in BLOCK.finditer(PAGES[DOCS / "swath.md"]):
        if block["language"] == "python":
            exec(block["source"], names)
    plt.close("all")

    rows = names["footprints"].query("heightBB > 0")
    cells = rows.groupby([rows.latitude // 0.25, rows.longitude // 0.25]).heightBB
    level3 = md.open_state("level3.nc").compute()
    assert level3.seen.sum() == 6713
    assert level3.height.to_series().dropna().tolist() == pytest.approx(cells.median().tolist())
    assert level3.uncertainty.count() == (cells.count() >= 5).sum()


def test_the_api_page_has_every_public_name():
    listed = re.findall(r"^::: mammoth_dask\.(\w+)$", PAGES[DOCS / "api.md"], re.MULTILINE)
    assert set(listed) == set(md.__all__) - {"__version__"}
