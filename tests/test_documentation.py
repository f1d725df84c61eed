"""Runs every example, and every Python snippet of the manual."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import run_python

import pyg_cheb_coarsen

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def run_example(name, *arguments, **options):
    """The figure that the example prints last."""
    return float(run_python(PROJECT / "examples" / name, *arguments, **options).stdout.split()[-1])


def snippets(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", [*filter(snippets, PAGES)], ids=lambda page: page.name)
def test_snippets_run_without_warnings(page, news_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    shutil.copytree(news_root, folder / "data/news20")
    preamble = "import torch_geometric, warnings; warnings.simplefilter('error', UserWarning)\n"
    (folder / "page.py").write_text(preamble + snippets(page), "utf-8")
    run_python("page.py", cwd=folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_is_complete():
    page = (PROJECT / "docs/api.md").read_text("utf-8")
    assert [name for name in pyg_cheb_coarsen.__all__ if f"`{name}(" not in page] == []


def test_news20_stock(news_root):
    assert run_example("news20_stock.py", "--root", news_root, "--epochs", 30) > 0.9


def test_pooled_stock():
    assert run_example("pooled_stock.py") > 0.9


def test_mesh_autoencoder():
    assert run_example("mesh_autoencoder.py", "--epochs", 5) > 0.5


def test_mesh_autoencoder_on_a_face(real_data):
    mesh = [real_data / f"graphs/face.{part}.npy" for part in ("pos", "face")]
    assert run_example("mesh_autoencoder.py", "--mesh", *mesh) > 0.7


@pytest.mark.parametrize("layer", ["cheb", "gine"])
def test_proteins(real_workspace, layer):
    assert run_example("proteins.py", "--layer", layer, cwd=real_workspace) > 0.66


@pytest.mark.parametrize("model", ["unet", "wavelet"])
def test_cora(real_workspace, model):
    assert run_example("cora.py", "--model", model, cwd=real_workspace) > 0.77
