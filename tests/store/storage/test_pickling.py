"""Credentials go to workers, and into no pickle that may be saved."""

import copy
import io
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from operator import getitem

import cloudpickle
import joblib
import pytest
import torch

import chunkwell as cw
import clouds
import servers
from chunkwell.storage.locate import locate
from chunkwell.storage.secrets import public_options
from chunkwell.torch import Loader
from support import flat, numbered, run_script

SECRETS = servers.KEY, servers.SECRET, clouds.ACCOUNT_KEY


def saved_by_torch(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("cloud", ["bucket", "container"], indirect=True)
def test_no_saved_pickle_has_credentials_and_each_works_in_this_process(cloud, tmp_path):
    ds = numbered(cloud.url, 6, storage_options=cloud.options)
    mounted = cw.mount(cloud.url, tmp_path, storage_options=cloud.options)
    view = cw.concat([ds.branch("side"), mounted]).select([1, 8])
    kept = {"ds": ds, "view": view, "column": ds["id"], "loader": Loader(view, 2)}
    for save in pickle.dumps, cloudpickle.dumps, saved_by_torch:
        assert not [secret for secret in SECRETS if secret.encode() in save(kept)]
    for again in pickle.loads(pickle.dumps(kept)), copy.deepcopy(kept):
        assert flat(again["loader"]) == [1, 2] and again["column"][5] == again["ds"][5]["id"] == 5


def test_a_checkpoint_loads_elsewhere_and_reads_once_there_are_credentials(bucket, tmp_path):
    ds = numbered(bucket.url, 6, storage_options=bucket.options)
    (tmp_path / "saved").write_bytes(pickle.dumps({"weights": [1], "data": ds.select([4, 2])}))
    (tmp_path / "job").write_bytes(pickle.dumps(job := ds.write_job()))
    prelude = """
import os, pickle, servers, chunkwell as cw
from pathlib import Path
load = lambda name: pickle.loads(Path(name).read_bytes())
"""
    code = f"""{prelude}
saved = load("saved")
try:
    saved["data"][0]
except cw.AccessDeniedError as error:
    print(saved["weights"], len(saved["data"]), "loaded from a pickle" in str(error))
cw.open({bucket.url!r} + '/', storage_options=dict({bucket.options!r}, request_timeout=30))
print(load("saved")["data"]["id"][:].tolist())
"""
    assert run_script(tmp_path, code) == "[1] 2 True\n[4, 2]\n"
    code = f"""{prelude}
os.environ.update(AWS_ACCESS_KEY_ID=servers.KEY, AWS_SECRET_ACCESS_KEY=servers.SECRET)
print(load("saved")["data"]["id"][:].tolist())
"""
    assert run_script(tmp_path, code) == "[4, 2]\n"
    code = 'Path("fragment").write_bytes(pickle.dumps(load("job").write([{"id": 6}])))'
    run_script(tmp_path, prelude + code)
    job.commit([pickle.loads((tmp_path / "fragment").read_bytes())])
    assert ds["id"][:].tolist() == [*range(7)]


def test_pools_of_workers_get_the_credentials(bucket):
    column = numbered(bucket.url, 6, storage_options=bucket.options)["id"]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(getitem, column, 4).result() == 4
        assert servers.SECRET.encode() not in pool.submit(pickle.dumps, column).result()
    try:
        assert joblib.Parallel(2)([joblib.delayed(getitem)(column, 5)]) == [5]
    finally:
        joblib.externals.loky.get_reusable_executor().shutdown()


def test_a_login_in_a_url_stays_out_of_a_pickle():
    storage = locate(f"https://user:{servers.SECRET}@127.0.0.1/ds?sig={servers.KEY}")
    data = pickle.dumps(storage)
    assert not [secret for secret in SECRETS if secret.encode() in data]
    assert pickle.loads(data)._url == storage._url


def test_only_options_that_are_known_to_be_harmless_are_public():
    public = {"anon": False, "request_timeout": 5, "token": "anon", "profile": "lab"}
    public["client_kwargs"] = {"endpoint_url": "http://127.0.0.1:1", "region_name": "north"}
    public["s3_additional_kwargs"] = {"ServerSideEncryption": "aws:kms", "ACL": "private"}
    hidden = {"headers": {"X-Anything": "s"}, "credential": object(), "sas_token": "s"}
    assert public_options(public | hidden) == public
    assert public_options({"token": "s", "s3": {"key": "s", "anon": 0}}) == {"s3": {"anon": 0}}
