"""Emulators of Azure and Google Cloud Storage, on loopback only."""

import json
import re
import shutil
import sys
import threading
import urllib.error
import urllib.request
from base64 import b64encode
from contextlib import contextmanager
from urllib.parse import quote

import pytest

from servers import Handler, Place, free_port, serving
from support import ROOT

FIXTURES = ["bucket", "gcs_bucket", "container"]
ACCOUNT, ACCOUNT_KEY = "throwaway", b64encode(b"throwaway-secret").decode()


class AzurePlace(Place):
    protocol = "az"

    @staticmethod
    def options_for(port):
        endpoint = f"BlobEndpoint=http://127.0.0.1:{port}/{ACCOUNT}"
        login = f"AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY}"
        return {"connection_string": f"DefaultEndpointsProtocol=http;{login};{endpoint};"}


@contextmanager
def azure_server(folder):
    """Gives the port of an Azurite that has the containers "data" and "other"."""
    from azure.storage.blob import BlobServiceClient

    program = shutil.which(ROOT / ".tools/azurite/node_modules/.bin/azurite-blob")
    if not program:
        pytest.skip("Azurite is missing; `make azurite` installs it with npm")
    port = free_port()
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    with serving(command, port, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}, folder):
        login = AzurePlace.options_for(port)["connection_string"]
        with BlobServiceClient.from_connection_string(login) as client:
            client.create_container("data"), client.create_container("other")
        yield port


class GcsPlace(Place):
    protocol = "gs"

    @staticmethod
    def options_for(port):
        return {"endpoint_url": f"http://127.0.0.1:{port}", "token": "anon", "project": "test"}


@contextmanager
def gcs_server(folder):
    """Gives the port of an emulator that has a bucket named "data"."""
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--quiet", "--in-memory"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--default-bucket", "data"]
    with serving(command, port, {}, folder):
        yield port


class EnforcesGenerations(Handler):
    """The emulator ignores `ifGenerationMatch=0`, on which GCS refuses to replace an object."""

    one_at_a_time = threading.Lock()

    def forward(self, sent, headers):
        with self.one_at_a_time:
            if self.command == "POST" and "ifGenerationMatch=0" in self.path and self.exists(sent):
                error = {"error": {"code": 412, "message": "conditionNotMet"}}
                return 412, [], json.dumps(error).encode()
            try:
                return super().forward(sent, headers)
            finally:
                self.upstream.close()  # The emulator serves one connection at a time.

    def exists(self, upload):
        name = quote(re.search(rb'"name": "(.*?)"', upload)[1], safe="")
        url = f"http://127.0.0.1:{self.server.target}/storage/v1/b/data/o/{name}"
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()
        except urllib.error.HTTPError:
            return False
        return True
