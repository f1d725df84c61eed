"""Files of format 1 must open in every later release. The fixtures are never written again."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from pyg_cheb_coarsen import ChebNet, News20Graph, TextGraphDataset
from pyg_cheb_coarsen.datasets import stored_dataset
from pyg_cheb_coarsen.experiments.distributed import World
from pyg_cheb_coarsen.experiments.recipes import Recipe
from pyg_cheb_coarsen.experiments.run import Run

FOLDER = Path(__file__).parent / "fixtures/format1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def test_a_model_on_a_processed_dataset(tmp_path, monkeypatch):
    monkeypatch.delattr(stored_dataset, "download")  # The raw archive is absent, and not needed.
    dataset = News20Graph(shutil.copytree(FOLDER, tmp_path / "root"), k=3, embedding="bow")
    assert (len(dataset), dataset.class_names) == (60, ["rec.autos", "sci.space"])
    logits = ChebNet.load(FOLDER / "model.pt")(100 * dataset.batch([0, 59]).x)
    torch.testing.assert_close(logits, torch.tensor(EXPECTED["logits"]))


def test_a_checkpoint(tmp_path, capsys):
    shutil.copy(FOLDER / "checkpoint.pt", tmp_path)
    recipe = Recipe("", "digits", model_settings={"conv_channels": []}, rate=0.03, epochs=2)
    run = Run("softmax", recipe, tmp_path, tmp_path)
    history = run.execute(World(torch.device("cpu")), resume=True)["history"]
    assert "Epoch 1/2" not in capsys.readouterr().out
    assert history[1]["loss"] == pytest.approx(0.53672, abs=1e-4)  # As in the unbroken run.


def test_a_text_dataset():
    (item,) = TextGraphDataset.load(FOLDER / "words.pt").encode(["orbit engine engine"])
    torch.testing.assert_close(item.x.view(-1), torch.tensor(EXPECTED["encoded"]))
