"""An S3 server and a web server on 127.0.0.1, as fixtures to import."""

import logging
import os
import threading
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import fsspec
import pytest

KEY, SECRET = "made-up-key-id", "made-up-secret-value"


class Bucket(NamedTuple):
    url: str
    options: dict

    @property
    def fs(self):
        return fsspec.url_to_fs(self.url, **self.options, use_listings_cache=False)[0]

    def objects(self):
        """The content of every object, by its key."""
        start = len(self.fs._strip_protocol(self.url)) + 1
        return {path[start:]: self.fs.cat_file(path) for path in self.fs.find(self.url)}


@pytest.fixture(scope="module")
def s3_options():
    pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.start()
    yield {"endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}", "key": KEY, "secret": SECRET}
    server.stop()


@pytest.fixture
def s3(s3_options):
    bucket = Bucket(f"s3://test-{uuid.uuid4().hex}", s3_options)
    bucket.fs.mkdir(bucket.url)
    return bucket


@pytest.fixture
def memory():
    bucket = Bucket(f"memory://{uuid.uuid4().hex}", {})
    yield bucket
    if bucket.fs.exists(bucket.url):
        bucket.fs.rm(bucket.url, recursive=True)


@pytest.fixture(params=["s3", "memory"])
def bucket(request):
    return request.getfixturevalue(request.param)


class _Files(SimpleHTTPRequestHandler):
    """Serves a folder, but denies every path that has "denied" in it."""

    def send_head(self):
        return self.send_error(403) if "denied" in self.path else super().send_head()

    def do_PUT(self):
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def web(tmp_path):
    """The host and port of a web server for `tmp_path`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
