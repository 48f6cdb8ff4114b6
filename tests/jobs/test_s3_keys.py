"""Keys that S3 allows and a disk does not. SeaweedFS tidies them away, so a stand-in serves them."""

import http.server
import os
import threading
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import nibabel
import numpy as np
import pytest

from pathdist_storage.sources import s3
from tests.jobs.test_large_images import resolve
from tests.support import rows_of
from tests.volumes import dicom_series, saved

PAGE = 3
SLICES = [saved(one) for one in dicom_series(np.zeros((32, 32, 8)), np.eye(4))]
SCAN = {f"scan/{number}.dcm": data for number, data in enumerate(SLICES)}
ODD = ["plain//scan/0.dcm", "plain/other//0.dcm", "plain/icons/Icon\r"]
OBJECTS = {
    **{f"{folder}/{name}": data for folder in ("marked", "plain") for name, data in SCAN.items()},
    **dict.fromkeys(["marked/", "marked/scan/", "marked/scan/empty/", "marked/scan_$folder$"], b""),
    **dict.fromkeys([*ODD, "/plain/scan/0.dcm"], SLICES[0]),
}


class Bucket(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix("/b").removeprefix("/")
        data = OBJECTS.get(key) if key else self.listing(dict(parse_qsl(url.query)))
        span = self.headers["Range"]
        self.send_response(404 if data is None else 206 if span else 200)
        if data and span:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            data = data[first : last + 1]
        self.send_header("Content-Length", str(len(data or b"")))
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data or b"")

    do_HEAD = do_GET

    def listing(self, query):
        prefix, start = query.get("prefix", ""), int(query.get("continuation-token", 0))
        keys = sorted(key for key in OBJECTS if key.startswith(prefix))
        if "delimiter" in query:
            keys = [key for key in keys if "/" not in key.removeprefix(prefix)]
        entries = "".join(
            f"<Contents><Key>{quote(key)}</Key><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            for key in keys[start : start + PAGE]
        )
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{start + PAGE}</NextContinuationToken>"
        rest = f"<EncodingType>url</EncodingType>{more * (start + PAGE < len(keys))}"
        return f"<ListBucketResult>{entries}{rest}</ListBucketResult>".encode()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever).start()
        s3._lister.cache_clear()
        yield
        server.shutdown()
    s3.bucket.cache_clear()
    s3._lister.cache_clear()


def test_a_listing_has_every_file_and_no_folder_marker():
    assert s3.list_files("s3://b/marked") == list(SCAN)
    assert s3.changed_since("s3://b/marked/scan", 0) == {f"s3://b/marked/{name}" for name in SCAN}
    assert set(s3.list_files("s3://b/plain")) == {*SCAN, *(key.removeprefix("plain/") for key in ODD)}
    assert s3.is_folder("s3://b/marked/scan") and not s3.is_folder("s3://b/marked/scan/0.dcm")


@pytest.mark.parametrize("key", [*ODD, "/plain/scan/0.dcm", "plain/../plain/scan/0.dcm"])
@pytest.mark.parametrize("use", [s3.head, s3.read, s3.open_file])
def test_a_key_that_cannot_be_fetched_fails_as_a_file_does(use, key):
    with pytest.raises(OSError, match="rename it"):
        use(f"s3://b/{key}")


@pytest.mark.parametrize(
    ("given", "failed"),
    [
        ("s3://b/plain", {"/scan": True, "icons": True, "other": True, "scan": False}),
        ("cases.csv", {"s3://b/marked/scan": False, "s3://b/plain//scan/0.dcm": True}),
    ],
)
def test_an_odd_key_fails_its_own_case_alone(shell, tmp_path, given, failed):
    (tmp_path / "cases.csv").write_text("\n".join(["image", *failed]))
    shell("organs", "check", given, "--out", "out", status=3)
    cases = rows_of(tmp_path / "out/cases.csv")
    assert {case["image"]: case["status"] == "failed" for case in cases} == failed
    assert all("rename it" in case["reason"] for case in cases if case["status"] == "failed")


def test_an_object_past_a_limit_is_refused_by_its_header_and_not_fetched(options, monkeypatch):
    header = nibabel.Nifti1Image(np.broadcast_to(np.uint8(0), (1000,) * 3), np.eye(4)).header
    monkeypatch.setitem(OBJECTS, "huge.nii", header.binaryblock + bytes(2**20))
    monkeypatch.setattr("pathdist_storage.sources.large.LARGE_BYTES", 2**20)
    monkeypatch.setattr("pathdist_jobs.runtime.hashing.hash_files", lambda _: pytest.fail("it was hashed"))
    (case,) = resolve("s3://b/huge.nii", "organs", **options)
    assert "voxels is over the limit" in case.source.problem
