import subprocess
import sys

import pytest

from support import ROOT, run_script


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_beside_a_users_encoders_and_store(tmp_path, source):
    pip, site = [sys.executable, "-m", "pip", "-q"], tmp_path / "site"
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("chunkwell-*-py3-none-any.whl")
    elif not (ROOT / ".git").exists():
        pytest.skip("this copy of the source is not a git repository")
    subprocess.run([*pip, "install", "--no-deps", "--target", site, requirement], check=True)
    for name in "encoders", "store":
        (tmp_path / f"{name}.py").write_text("OWNER = 'user'")
    code = """
        import chunkwell as cw, encoders, store
        with cw.create("ds", {"x": cw.Json()}).writer() as writer:
            writer.append({"x": [encoders.OWNER, store.OWNER]})
        print(cw.__file__, cw.open("ds")[0])
    """
    output = run_script(tmp_path, code, env={"PYTHONPATH": str(site)})
    assert output == f"{site}/chunkwell/__init__.py {{'x': ['user', 'user']}}\n"
    assert (site / "chunkwell/py.typed").exists()
