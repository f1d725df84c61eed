import json
import signal
import socket
import subprocess
import sys

import pytest
import torch
from helpers import TOPICS, dense_laplacian, run_python

from pyg_cheb_coarsen import ChebNet, GraphSignalDataset, SignalLoader
from pyg_cheb_coarsen.datasets.mnist import pixel_graph
from pyg_cheb_coarsen.experiments.command import main
from pyg_cheb_coarsen.experiments.data import Splits
from pyg_cheb_coarsen.experiments.models import build_network
from pyg_cheb_coarsen.experiments.recipes import RECIPES, TABLES


def train(*arguments, out):
    main(["train", *map(str, arguments), "--out", str(out)])
    return json.loads((out / "metrics.json").read_text())


def weights(out):
    return ChebNet.load(out / "model.pt").state_dict()


def test_digits_reaches_96_percent(tmp_path):
    metrics = train("digits", out=tmp_path)
    assert metrics["test_accuracy"] >= 0.96
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_validation_never_reads_the_test_set(tmp_path):
    metrics = train("digits", "--epochs", 1, "--validate", out=tmp_path)
    assert "test_accuracy" not in metrics
    assert metrics["validation_items"] == 288


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_stopped_run_resumes_to_the_same_bits(tmp_path, stop):
    arguments = ["digits", "--epochs", "10"]
    command = [
        sys.executable,
        "-m",
        "pyg_cheb_coarsen",
        "train",
        *arguments,
        "--out",
        tmp_path / "a",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test runner in the background ignores Ctrl-C, and its children would too.
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes
    ) as process:
        assert process.stdout.readline().startswith("Epoch 1/10")
        process.send_signal(getattr(signal, stop))
        errors = process.communicate()[1]
    assert not (tmp_path / "a/metrics.json").exists()
    if stop == "SIGINT":
        assert "--resume" in errors.splitlines()[-1]
        assert "Traceback" not in errors
    resumed = train(*arguments, "--resume", out=tmp_path / "a")
    unbroken = train(*arguments, out=tmp_path / "b")
    assert [r["loss"] for r in resumed["history"]] == [r["loss"] for r in unbroken["history"]]
    torch.testing.assert_close(weights(tmp_path / "a"), weights(tmp_path / "b"), rtol=0, atol=0)


def test_mistakes_end_in_one_line_and_lose_nothing(tmp_path, capsys):
    first = train("digits", "--epochs", 1, out=tmp_path)
    before = (tmp_path / "model.pt").read_bytes()
    for arguments, out, message in (
        (["digits"], tmp_path, "holds an earlier run"),
        (["digits", "--resume", "--epochs", 1, "--seed", 1], tmp_path, "seed=0, not 1"),
        (["digit"], tmp_path, "no recipe 'digit'"),
        (["digits", "--device", "cuda:99"], tmp_path, "'cuda:99' is not available"),
        (["digits", "--device", "gpu"], tmp_path, "'gpu' is not available"),
        (["digits", "--epochs", 0], tmp_path, "--epochs"),
        (["digits", "--epochs", "many"], tmp_path, "--epochs"),
        (["digits"], tmp_path / "model.pt/run", "Cannot write to"),
        (["news20-prelearned", "--overwrite"], tmp_path, "--vectors"),
    ):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            train(*arguments, out=out)
        (line,) = capsys.readouterr().err.splitlines()
        assert exit.value.code
        assert message in line
    assert (tmp_path / "model.pt").read_bytes() == before
    assert train("digits", "--epochs", 1, "--seed", 1, "--overwrite", out=tmp_path) != first


def test_help_lists_the_recipes(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert set(RECIPES) <= set(capsys.readouterr().out.split())
    assert {name for table in TABLES.values() for name in table} <= set(RECIPES)


def test_reproduce_skips_what_is_done(news_root, capsys):
    command = ["reproduce", "2", "--root", str(news_root), "--out", str(news_root / "runs")]
    outputs = []
    for _ in range(2):
        main([*command, "--epochs", "1"])
        outputs.append(capsys.readouterr().out.split("Table 2"))
    assert ["Epoch 1/1" in progress for progress, _ in outputs] == [True, False]
    assert outputs[0][1] == outputs[1][1]
    assert "news20-bayes 68.51 100.00" in " ".join(outputs[0][1].split())


def test_first_filters_are_the_post_and_its_spread_over_the_graph():
    graph = pixel_graph(4)
    dataset = GraphSignalDataset(graph, torch.rand(3, 16), torch.arange(3))
    model = build_network(RECIPES["news20-best"], Splits(graph, dataset, None, dataset))
    x, adjacency = dataset[0].x, (torch.eye(16) - dense_laplacian(graph)).float()
    out = model.convs[0](x, graph.edge_index, graph.edge_weight)
    torch.testing.assert_close(out, torch.cat([x, 4 * adjacency @ x], dim=1))


def test_prelearned_vectors_come_from_a_file(news_root):
    words = [word for topic in TOPICS.values() for word in topic]
    lines = [f"{len(words)} 2", *(f"{word} {i % 7} {i + 1}" for i, word in enumerate(words))]
    (news_root / "vectors.txt").write_text("\n".join(lines))
    options = ["--root", news_root, "--vectors", news_root / "vectors.txt", "--epochs", 1]
    train("news20-prelearned", *options, out=news_root / "run")
    assert ChebNet.load(news_root / "run/model.pt").num_nodes == len(words)


def test_two_processes_train_as_one(news_root):
    """The last batch holds a single post, so one of the two has no share of it."""
    (news_root / "launch.py").write_text(f"""
from dataclasses import replace
from pyg_cheb_coarsen.experiments import command, recipes
import sys
base = recipes.RECIPES["news20"]
recipes.RECIPES["odd"] = replace(base, batch_size=59, optimizer="sgd", rate=0.5)
command.main(["train", "odd", "--epochs", "3", "--root", {str(news_root)!r}, "--out", sys.argv[1]])
""")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    run_python(*torchrun, f"--master-port={port}", "launch.py", "two", cwd=news_root)
    run_python("launch.py", "one", cwd=news_root)
    torch.testing.assert_close(weights(news_root / "two"), weights(news_root / "one"))
    one, two = (
        json.loads((news_root / name / "metrics.json").read_text()) for name in ("one", "two")
    )
    assert (two["test_items"], two["test_accuracy"]) == (20, one["test_accuracy"])
    assert two["history"][-1]["loss"] == pytest.approx(one["history"][-1]["loss"], rel=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_the_model_unchanged(tmp_path):
    lightning = pytest.importorskip("lightning")
    x = torch.randn(200, 16, 1)
    dataset = GraphSignalDataset(pixel_graph(4), x, (x.mean(dim=(1, 2)) > 0).long())
    model = ChebNet(dataset.graph, 1, 2, pool_sizes=(2,))

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return torch.nn.functional.cross_entropy(self.model(batch.x), batch.y)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.01)

    trainer = lightning.Trainer(
        max_epochs=15,
        enable_progress_bar=False,
        accelerator="cpu",
        default_root_dir=tmp_path,
        logger=False,
    )
    trainer.fit(Classifier(), SignalLoader(dataset, 20, shuffle=True))
    assert (model(x).argmax(1) == dataset.labels).float().mean() > 0.9
