import os
import sysconfig

import pytest

from tests.conftest import ROOT

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

PICTURES = {
    "1-first-steps": 2,
    "2-cycling-a-storm": 3,
    "3-hot-spots": 3,
    "4-your-own-files": 1,
    "5-points-on-a-grid": 2,
}


def test_every_notebook_is_run():
    assert {path.stem for path in (ROOT / "notebooks").glob("*.ipynb")} == set(PICTURES)


@pytest.mark.slow
@pytest.mark.parametrize("name", PICTURES)
def test_a_notebook_draws_its_pictures_without_a_warning(name, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)  # for the mammoth-dask command
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    client.create_kernel_manager().kernel_spec_manager.kernel_dirs = []  # which leaves only this interpreter
    client.execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == PICTURES[name]
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
