import subprocess
import sys

import pytest

from support import DATA, ROOT, run_script


@pytest.mark.parametrize("source", ["wheel", "git", "no compiler"])
def test_an_install_does_the_main_job_beside_a_users_encoders_and_store(
    tmp_path, monkeypatch, source
):
    pip, site = [sys.executable, "-m", "pip", "-q"], tmp_path / "site"
    requirement = f"git+{ROOT.as_uri()}" if source == "git" else ROOT
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("chunkwell-*-cp3*.whl")
    elif source == "no compiler":
        monkeypatch.setenv("CC", "false")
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
    env = {"PYTHONPATH": str(site), "CHUNKWELL_KERNELS": ""}
    output = run_script(tmp_path, code, env=env)
    assert output == f"{site}/chunkwell/__init__.py {{'x': ['user', 'user']}}\n"
    assert (site / "chunkwell/py.typed").exists()

    output = run_script(tmp_path, (ROOT / "docs/demo.py").read_text(), "out", DATA, env=env)
    assert ("kernels: reference" if source == "no compiler" else "kernels: compiled") in output
    assert output.count("came back exactly") == 2 and ("Using COCO" in output) == DATA.exists()
