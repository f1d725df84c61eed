import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import news_archive

from pyg_cheb_coarsen.kernels.cpu import laplacian


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """Sets torch's number of threads for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def laplacian_builds(monkeypatch):
    """Grows by one item each time that the kernel builds a Laplacian."""
    builds, build = [], laplacian.laplacian_csr
    monkeypatch.setattr(laplacian, "laplacian_csr", lambda *a: builds.append(1) or build(*a))
    return builds


@pytest.fixture
def news_root(tmp_path):
    """A root that holds a small made-up archive."""
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/20news-bydate.tar.gz").write_bytes(news_archive())
    return tmp_path


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("PYG_CHEB_COARSEN_DATA"):
        pytest.skip("PYG_CHEB_COARSEN_DATA does not name a folder of real data")
    return Path(os.environ["PYG_CHEB_COARSEN_DATA"]).resolve()


@pytest.fixture(scope="session")
def real_workspace(real_data, tmp_path_factory):
    """A working folder whose `data` holds the raw files where a user's would be."""
    workspace = tmp_path_factory.mktemp("workspace")
    for pattern, target in (
        ("20news-bydate.tar.gz", "news20"),
        ("mnist/*", "mnist"),
        ("tu/PROTEINS_full/raw/*", "PROTEINS_full"),
        ("planetoid/Cora/raw/*", "Cora"),
    ):
        raw = workspace / "data" / target / "raw"
        raw.mkdir(parents=True)
        for file in real_data.glob(pattern):
            shutil.copyfile(file, raw / file.name)
    return workspace
