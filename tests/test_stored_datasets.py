"""Downloading, processing and storing, on small made-up files."""

import gzip
import hashlib
import http.server
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from gensim.models import KeyedVectors
from helpers import TOPICS, news_archive

from pyg_cheb_coarsen import GraclusCoarsen, MNISTGrid, News20Graph, storage
from pyg_cheb_coarsen.datasets import news20

ARCHIVE = "raw/20news-bydate.tar.gz"


def small(root, **settings):
    return News20Graph(root, **{"k": 3, "embedding": "bow"} | settings)


def signals(dataset):
    return dataset.batch(range(len(dataset))).x


@pytest.fixture
def builds(monkeypatch):
    calls, read = [], news20.read_archive
    monkeypatch.setattr(news20, "read_archive", lambda path: calls.append(path) or read(path))
    return calls


@pytest.fixture
def server(monkeypatch):
    """A loopback server that stands in for the archive's host."""
    archive = news_archive()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(archive)))
            self.end_headers()
            self.wfile.write(server.answer)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.answer = archive
    threading.Thread(target=server.serve_forever, daemon=True).start()
    urls, sha256 = (
        (f"http://127.0.0.1:{server.server_port}/news",),
        hashlib.sha256(archive).hexdigest(),
    )
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(
        News20Graph, "raw_files", (News20Graph.raw_files[0]._replace(urls=urls, sha256=sha256),)
    )
    yield server
    server.shutdown()
    server.server_close()


def test_download(server, tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / f"{ARCHIVE}.part_of_a_killed_download").touch()
    assert len(small(tmp_path)) == 60
    assert [file.read_bytes() for file in (tmp_path / "raw").iterdir()] == [server.answer]


@pytest.mark.parametrize(
    ("fault", "cause"), [("wrong", "SHA256"), ("cut", "incomplete"), ("down", "refused")]
)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(server, tmp_path, fault, cause):
    server.answer = server.answer[::-1] if fault == "wrong" else server.answer[:100]
    if fault == "down":
        server.shutdown()
        server.server_close()
    with pytest.raises(OSError, match=cause) as error:
        small(tmp_path)
    assert str(tmp_path / ARCHIVE) in str(error.value)
    assert not list((tmp_path / "raw").iterdir())


@pytest.mark.parametrize(
    "content", [b"", b"<html>", news_archive()[:900], news_archive()[:-6]], ids=len
)
def test_a_broken_archive_is_named(news_root, content):
    (news_root / ARCHIVE).write_bytes(content)
    with pytest.raises(ValueError, match=r"20news-bydate\.tar\.gz' is not a whole"):
        small(news_root)


def test_the_papers_tokens():
    post = "Subject: a\n\nJo writes:\n> old\nIt's $25, na\xefve R2D2\n--\nJo"
    assert " ".join(news20.tokenize(post)) == "it s dollar num na ve r num d num"


def test_items_and_vocabulary(news_root):
    plain, test = small(news_root), small(news_root, train=False)
    assert (len(plain), len(test), plain.class_names) == (60, 20, list(TOPICS))
    assert not {"header", "quoted", "signature"} & set(plain.vocabulary)
    torch.testing.assert_close(signals(plain).sum(1), torch.ones(60, 1))
    assert torch.equal(plain.graph.edge_index, test.graph.edge_index)
    padded = small(news_root, pre_transform=GraclusCoarsen(3))
    by_word = dict(zip(plain.vocabulary, plain[0].x.tolist(), strict=True)) | {None: [0]}
    assert None in padded.vocabulary
    assert [by_word[word] for word in padded.vocabulary] == padded[0].x.tolist()
    assert small(news_root, pre_filter=lambda item: item.y == 1).labels.tolist() == [1] * 30


def test_processed_once_for_each_setting_and_archive(news_root, builds):
    first = small(news_root, embedding="word2vec")
    small(news_root, embedding="word2vec", train=False, pre_transform=GraclusCoarsen(1))
    assert len(builds) == 1
    changes = {"num_words": 12, "k": 4, "weighting": "tfidf", "seed": 1, "force_reload": True}
    for name, value in changes.items():
        small(news_root, **{"embedding": "word2vec", name: value})
    assert len(builds) == 6
    (news_root / ARCHIVE).write_bytes(news_archive(reverse=True))
    assert torch.equal(
        small(news_root, embedding="word2vec").graph.edge_weight, first.graph.edge_weight
    )
    (news_root / ARCHIVE).write_bytes(news_archive(seed=1))
    other = signals(small(news_root, embedding="word2vec"))
    assert not torch.equal(other, signals(first))
    (news_root / ARCHIVE).unlink()
    assert torch.equal(signals(small(news_root, embedding="word2vec")), other)
    for file in news_root.glob("processed/*.pt"):
        assert torch.load(file, weights_only=True)["version"] == 1


def test_given_vectors_are_part_of_the_key(news_root):
    words, graphs = TOPICS["sci.space"], []
    for seed in (0, 1):
        vectors = KeyedVectors(4)
        vectors.add_vectors(words, np.random.default_rng(seed).normal(size=(10, 4)))
        dataset = small(news_root, embedding=vectors)
        assert sorted(dataset.vocabulary) == sorted(words)
        graphs.append(dataset.graph.edge_index.tolist())
    assert graphs[0] != graphs[1]


def test_a_pre_transform_is_never_stale(news_root):
    for value in (1.0, 2.0, 1.0):
        # The first has a repr that hides its settings; the second is the user's own code.
        stock = T.Compose([T.Constant(), T.AddSelfLoops("edge_weight", fill_value=value)])
        assert small(news_root, pre_transform=stock).graph.edge_weight[-1] == value
        own = small(news_root, pre_transform=lambda data, v=value: data.update({"x": data.x * v}))
        assert own[0].x.sum().item() == pytest.approx(value)
    assert len(list(news_root.glob("processed/*.pt"))) == 3


def test_a_truncated_file_or_a_failed_write_is_recovered_from(news_root, monkeypatch):
    expected = signals(small(news_root))
    (file,) = news_root.glob("processed/*.pt")
    whole = file.read_bytes()

    def fail(content, file):
        file.write(b"half")
        raise OSError("disk full")

    with monkeypatch.context() as patch:
        patch.setattr(storage.torch, "save", fail)
        with pytest.raises(OSError, match="disk full"):
            small(news_root, force_reload=True)
    assert file.read_bytes() == whole
    file.write_bytes(whole[:-50])
    file.with_name(f"{file.name}.part_of_a_killed_write").touch()
    assert torch.equal(signals(small(news_root)), expected)
    assert not list(news_root.glob("processed/*.part*"))


def test_processes_share_one_build_and_outlive_a_killed_one(news_root):
    code = """
import sys, time
from pyg_cheb_coarsen.datasets import news20
read = news20.read_archive
def slow_read(path):
    print("build", flush=True)
    time.sleep(int(sys.argv[2]))
    return read(path)
news20.read_archive = slow_read
print(len(news20.News20Graph(sys.argv[1], k=3, embedding="bow")))
"""

    def start(delay):
        command = [sys.executable, "-c", code, news_root, str(delay)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    with start(600) as killed:
        assert killed.stdout.readline() == "build\n"
        killed.kill()
    outputs = [process.communicate(timeout=300)[0] for process in [start(3), start(3)]]
    assert sorted(outputs) == ["60\n", "build\n60\n"]


def test_mnist_files(tmp_path):
    (tmp_path / "raw").mkdir()
    pixels = np.arange(3 * 16, dtype=np.uint8)
    for prefix in ("train", "t10k"):
        images, labels = struct.pack(">4I", 2051, 3, 4, 4), struct.pack(">2I", 2049, 3)
        (tmp_path / f"raw/{prefix}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(images + pixels.tobytes())
        )
        (tmp_path / f"raw/{prefix}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(labels + b"\7\2\1")
        )
    dataset = MNISTGrid(tmp_path, train=False)
    torch.testing.assert_close(signals(dataset).view(-1), torch.arange(48) / 255)
    assert dataset.labels.tolist() == [7, 2, 1]
    (tmp_path / "raw/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    with pytest.raises(ValueError, match=r"t10k-images-idx3-ubyte\.gz"):
        MNISTGrid(tmp_path)
