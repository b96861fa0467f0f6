"""Which code is the user's, and so is copied at the call."""

from mammoth_dask.functions.inspection import is_users


def test_a_library_is_known_wherever_it_is_installed(tmp_path):
    (tmp_path / "tool-1.0.dist-info").mkdir()
    (tmp_path / "tool-1.0.dist-info/RECORD").write_text("tool/inner/core.py,,\n")
    (tmp_path / "tool/inner").mkdir(parents=True)
    (tmp_path / "tool/inner/core.py").touch()

    def is_mine(path):
        return is_users(compile("", str(tmp_path / path), "exec"))

    assert not is_mine("tool/inner/core.py")
    assert not is_mine("spack/lib/python3.11/site-packages/other/core.py")
    assert is_mine("script.py") and is_mine("project/settings.py")
