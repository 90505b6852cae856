import pytest

from chunkwell import InputError
from chunkwell.importers.files import File
from chunkwell.importers.finder import Finder


def finder(*paths):
    return Finder(map(File.named, paths))


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("a/x.png", "a/x.png"),
        ("./b//x.png", "b/x.png"),
        ("C:\\data\\b\\X.PNG", "b/x.png"),
        ("x.png", "x.png"),
        ("Y.png", "a/Y.png"),
        ("y.png", "a/y.png"),
        ("/data/local-files/?d=a/caf%C3%A9%20b.png", "a/cafe\u0301 b.png"),
    ],
)
def test_names_as_tools_write_them(name, path):
    files = finder("a/x.png", "b/x.png", "x.png", "a/Y.png", "a/y.png", "a/cafe\u0301 b.png")
    assert files.find(name).path == path


def test_a_lookup_does_not_go_through_the_files_of_its_name(monkeypatch):
    files, calls, plain = finder(*(f"{n}/rgb.png" for n in range(1000))), [], Finder._plain
    monkeypatch.setattr(Finder, "_plain", lambda *both: calls.append(0) or plain(*both))
    assert files.find("old/7/rgb.png").path == "7/rgb.png"
    with pytest.raises(InputError, match="could be"):
        files.find("rgb.png")
    assert len(calls) < 20
