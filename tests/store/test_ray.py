import shutil
import subprocess
from pathlib import Path

import pytest

import servers
from support import run_script


@pytest.mark.timeout(400)
def test_sink_source_and_import_on_a_real_cluster(tmp_path):
    prefix, env = servers.isolated_for_ray(tmp_path)
    if not (shutil.which(prefix[0]) and subprocess.run([*prefix, "true"]).returncode == 0):
        pytest.skip("Ray is started only in a network namespace, and none can be made here")
    job = Path(__file__).with_name("ray_job.py").read_text()
    run_script(tmp_path, job, prefix=prefix, env=env, timeout=360)
