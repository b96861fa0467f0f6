"""`help` and the API page describe every argument that a public name accepts, and no other."""

import inspect
from itertools import pairwise
from pathlib import Path

import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.docstrings import shares_keywords
from mammoth_dask.methods.catalogue import METHODS

PUBLIC = {name: getattr(md, name) for name in md.__all__ if name != "__version__"}
PUBLIC |= {"io.write": md.io.write, "io.write_members": md.io.write_members}


def accepted(function):
    names = set()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:  # it takes a method's keywords, and its own name for the state
            names |= set().union(*map(accepted, METHODS.values())) - {"ds"}
        else:
            names.add(name)
    return names


def described(text):
    """The names in the Parameters section that are followed by a description."""
    lines = text.partition("Parameters\n----------\n")[2].split("\n\n")[0].splitlines()
    headings = [line for line, after in pairwise(lines) if not line.startswith(" ") and after.startswith(" ")]
    return [name.strip() for line in headings for name in line.partition(":")[0].split(",")]


@pytest.mark.parametrize("name", PUBLIC)
def test_help_describes_each_argument_once(name):
    assert sorted(described(inspect.getdoc(PUBLIC[name]))) == sorted(accepted(PUBLIC[name]))


def test_a_functions_own_description_wins_and_its_other_sections_stay():
    text = inspect.getdoc(md.cressman)
    assert "one pass for each radius" in text and "Period by dimension" in text and "rejected, beyond 50" not in text
    assert text.index("\nds :") < text.index("\nradius :") < text.index("\nblocks :") < text.index("\nExamples\n")


def test_a_keyword_that_help_lacks_is_refused():
    with pytest.raises(TypeError, match="unexpected keyword 'rtps'"):
        md.cressman(xr.Dataset({"t": ("x", [0.0, 0.0])}), {"x": [0], "value": [1]}, radius=1, rtps=1)


def test_the_api_page_has_the_shared_keywords():
    griffe = pytest.importorskip("griffe", reason="the tools that build the site are not installed")
    extensions = griffe.load_extensions(str(Path(__file__).parents[1] / "docs/live_docstrings.py"))
    source = Path(inspect.getfile(md.barnes))
    module = griffe.visit("mammoth_dask.methods.successive.passes", source, source.read_text(), extensions=extensions)
    sections = griffe.parse_numpy(module["barnes"].docstring, warnings=False)
    assert {parameter.name for parameter in sections[1].value} == accepted(md.barnes)


def test_docstrings_may_be_stripped_by_python_oo():
    def stripped(ds): ...

    assert shares_keywords(md.run)(stripped).__doc__ is None
