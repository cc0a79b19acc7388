import gzip
import hashlib
import io
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path == "/silent":
            self.server.done.wait(5)
        elif self.path in ("/moved", "/to-ftp"):
            scheme = "http" if self.path == "/moved" else "ftp"
            self.send_response(302)
            self.send_header("Location", self.server.url.replace("http", scheme) + "/file")
            self.end_headers()
        elif self.path in ("/file", "/short", "/encoded"):
            self.send_response(200)
            if self.path == "/encoded":
                self.send_header("Content-Encoding", "gzip")
            self.send_header("Content-Length", len(self.server.body) + (self.path == "/short"))
            self.end_headers()
            self.wfile.write(self.server.body)
        else:
            self.send_error(503 if self.path == "/busy" else 404)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.asked, server.done = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.done.set()
        server.shutdown()


def offer(server, body=b"content", path="/file", **changes):
    server.body = body
    entry = {"url": server.url + path, "checksum": hashlib.sha256(body).hexdigest(), "to": "set"}
    dataset = {"name": "blobs", "download": [entry | changes]}
    Path("get.yaml").write_text(yaml.safe_dump({"dataset": dataset}))
    return "digits.yaml get.yaml download"


def written():
    return sorted(str(path) for path in Path("datasets").rglob("*"))


def tar_of(*names, kind=tarfile.REGTYPE):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, "other"
            tar.addfile(member, io.BytesIO())
    return file.getvalue()


def zip_of(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        for name in names:
            zipped.writestr(name, "x")
    return file.getvalue()


def test_a_line_downloads_once_and_trains(cli, tiny, server):
    offer(server, Path("blobs.npz").read_bytes(), "/moved", to="blobs.npz")
    Path("blobs.npz").unlink()
    cli("tiny.yaml get.yaml system.max_steps=1 system.checkpoint.save=false download train")
    assert "already there" in cli("tiny.yaml get.yaml download").err
    assert (server.asked, written()) == (["/moved", "/file"], ["datasets/blobs.npz"])


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256", "sha512"])
def test_a_file_arrives_as_published(cli, server, algorithm):
    body = gzip.compress(b"content")
    line = offer(server, body, "/encoded", checksum=hashlib.new(algorithm, body).hexdigest())
    assert len(cli(line).err.splitlines()) == 2  # "Downloading" and "Wrote".
    assert Path("datasets/set").read_bytes() == body
    assert Path("datasets/set").stat().st_mode == Path("get.yaml").stat().st_mode


def test_progress_counts_each_byte_once(cli, server, monkeypatch):
    totals, steps = [], []

    @contextmanager
    def meter(status, total, unit):
        totals.append(total)
        yield SimpleNamespace(advance=steps.append)

    monkeypatch.setattr("runner.data.prepare.fetching.meter", meter)
    cli(offer(server, bytes(200_000), "/moved"))
    assert totals == [sum(steps)] == [200_000]
    assert max(steps) < 200_000


def test_a_copy_that_differs_is_kept(cli, server):
    line = offer(server)
    cli(line)
    Path("datasets/set").write_text("mine")
    assert "another checksum" in cli(line).err
    assert Path("datasets/set").read_text() == "mine"
    cli("system.search_path.dataset=new dataset.search_path=datasets " + line)
    assert server.asked == ["/file"]


@pytest.mark.parametrize("pack", [tar_of, zip_of])
@pytest.mark.parametrize("top", ["", "set/", "./set/"])
def test_archives_are_unpacked(cli, server, pack, top):
    cli(offer(server, pack(f"{top}a", f"{top}b/c"), unpack=True))
    assert written() == [f"datasets/set{name}" for name in ("", "/a", "/b", "/b/c")]


def test_backslashes_in_a_zip_separate_folders(cli, server):
    cli(offer(server, zip_of("a\\b"), unpack=True))
    assert written() == ["datasets/set", "datasets/set/a", "datasets/set/a/b"]


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"checksum": "md5:" + "a" * 32}, 2, "was discarded"),
        ({"checksum": "abc"}, 2, "md5sum"),
        ({"url": "file:get.yaml"}, 2, "http://"),
        ({"to": "../set"}, 2, "relative path"),
        ({"path": "/missing"}, 2, "404"),
        ({"path": "/to-ftp"}, 1, "No connection adapters were found for 'ftp:"),
        ({"path": "/busy"}, 1, "503"),
        ({"url": "http://127.0.0.1:port/"}, 2, "Check the address"),
        ({"path": "/short"}, 1, "1 more expected"),
        ({"path": "/silent", "timeout": 0.05}, 1, "silent"),
        ({"unpack": True}, 2, "no tar or zip"),
        ({"unpack": True, "body": tar_of("a", "../../b")}, 2, "outside"),
        ({"unpack": True, "body": tar_of("/a")}, 2, "outside"),
        ({"unpack": True, "body": tar_of("a", kind=tarfile.FIFOTYPE)}, 2, "device"),
        ({"unpack": True, "body": tar_of("a", kind=tarfile.DIRTYPE)}, 2, "no files"),
        ({"unpack": True, "body": zip_of()}, 2, "no files"),
        ({"unpack": True, "body": zip_of("..\\b")}, 2, "outside"),
        ({"unpack": True, "body": tar_of("a", kind=tarfile.SYMTYPE)}, 2, "link"),
    ],
)
def test_a_failure_leaves_nothing(cli, server, changes, status, cause):
    assert cause in cli(offer(server, **changes), status=status).err
    assert written() == []


def test_a_link_out_of_the_folder_is_refused(cli, server):
    Path("datasets").mkdir()
    Path("datasets/out").symlink_to(Path.cwd())
    assert "a link leads" in cli(offer(server, to="out/set"), status=2).err


def test_a_dataset_may_have_nothing_to_download(cli):
    assert "nothing to download" in cli("digits.yaml download", status=2).err


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist", "cifar10", "cifar100"])
def test_shipped_entries_are_valid(cli, name):
    cli(f"{name}.yaml export")
    dataset = yaml.safe_load(Path("export.yaml").read_text())["dataset"]
    for split in ("train", "validate"):
        assert dataset["path"][split].startswith(tuple(each["to"] for each in dataset["download"]))


def test_downloading_needs_no_input_shape(cli):
    Path("a.npz").write_text("here")
    entry = "{url: 'http://127.0.0.1:1/a.npz', to: a.npz, checksum: " + "a" * 32 + "}"
    assert "already there" in cli("", f"dataset.download={entry}", "download").err
