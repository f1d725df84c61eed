"""One run of a recipe, and the folder that it keeps."""

import contextlib
import dataclasses
import importlib.util
import json
import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from .. import storage
from ..nn import ChebNet
from .data import Splits, load_splits
from .distributed import World
from .loop import Trainer
from .models import build_network, score_classical
from .recipes import Recipe

_OUTPUTS = ("metrics.json", "checkpoint.pt", "model.pt", "curves.png")


@dataclass
class Run:
    name: str
    recipe: Recipe
    root: Path
    out: Path
    seed: int = 0
    validate: bool = False  # Score on a held-out part of the training set, never on the test set.
    vectors: Path | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """All that determines the result."""
        settings = dataclasses.asdict(self.recipe) | {"seed": self.seed, "validate": self.validate}
        del settings["summary"]
        if self.vectors and self.recipe.data_settings.get("embedding") == "file":
            settings["vectors"] = [self.vectors.name, self.vectors.stat().st_size]
        return settings

    def execute(
        self, world: World, resume: bool = False, overwrite: bool = False
    ) -> dict[str, Any]:
        """Train, or finish training, and return the metrics."""
        with contextlib.ExitStack() as held:
            world.from_first(lambda: held.enter_context(self._claim_folder(resume or overwrite)))
            if resume and (metrics := world.from_first(self._finished_metrics)):
                return metrics
            checkpoint = world.from_first(self._checkpoint) if resume else None
            splits = load_splits(self.recipe, self.root, self.seed, self.validate, self.vectors)
            if overwrite:
                world.from_first(self._remove_outputs)
            if self.recipe.model in ("svm", "naive_bayes"):
                metrics = self._fit_classical(splits)
            else:
                metrics = self._train(splits, world, checkpoint)
            metrics = {"recipe": self.name, **metrics, "settings": self.settings}
            world.from_first(lambda: self._finish(metrics))
        return metrics

    @contextlib.contextmanager
    def _claim_folder(self, may_be_used: bool) -> Iterator[None]:
        try:
            self.out.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.out).close()
        except OSError as error:
            reason = f"Cannot write to '{self.out}' ({error.strerror}). Choose another --out."
            raise OSError(reason) from error
        try:
            lock = FileLock(self.out / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise OSError(f"Another run is writing to '{self.out}'.") from error
        with lock:
            if not may_be_used and any((self.out / name).exists() for name in _OUTPUTS):
                raise FileExistsError(
                    f"'{self.out}' holds an earlier run. Pass --resume or --overwrite."
                )
            for name in _OUTPUTS:
                storage.remove_partials(self.out / name)
            yield

    def _remove_outputs(self) -> None:
        for name in _OUTPUTS:
            (self.out / name).unlink(missing_ok=True)

    def _check_same(self, earlier: dict[str, Any]) -> None:
        # A setting that is newer than the run has the default that the run was made with.
        earlier = dataclasses.asdict(Recipe("", "")) | earlier
        for name, value in self.settings.items():
            if earlier.get(name) != value:
                raise ValueError(
                    f"The run in '{self.out}' has {name}={earlier.get(name)}, not {value}. Give "
                    "its own options to resume it, or choose another --out."
                )

    def _finished_metrics(self) -> dict[str, Any] | None:
        if not (self.out / "metrics.json").exists():
            return None
        metrics = json.loads((self.out / "metrics.json").read_text())
        self._check_same(metrics.get("settings", {}))
        return metrics

    def _checkpoint(self) -> dict[str, Any] | None:
        if not (self.out / "checkpoint.pt").exists():
            if (self.out / "model.pt").exists():
                raise FileExistsError(f"'{self.out}' holds a model but no run to resume.")
            return None
        checkpoint = storage.load(self.out / "checkpoint.pt", "checkpoint")
        self._check_same(checkpoint["settings"])
        return checkpoint

    def _scored(self, splits: Splits) -> tuple[str, Any]:
        return ("validation", splits.validation) if self.validate else ("test", splits.test)

    def _fit_classical(self, splits: Splits) -> dict[str, Any]:
        start, (split, scored) = time.perf_counter(), self._scored(splits)
        accuracy = score_classical(self.recipe, splits.train, scored)
        seconds = time.perf_counter() - start
        scores = {f"{split}_accuracy": accuracy, f"{split}_items": len(scored)}
        return {**scores, "seconds": seconds, "history": []}

    def _train(self, splits: Splits, world: World, checkpoint: dict[str, Any] | None) -> Any:
        torch.manual_seed(self.seed)
        trainer = Trainer(build_network(self.recipe, splits), self.recipe, self.seed, world)
        parts: dict[str, Any] = {"model": trainer.model, "optimizer": trainer.optimizer}
        history = []
        if checkpoint is not None:
            history = checkpoint["history"]
            for name, part in parts.items():
                part.load_state_dict(checkpoint[name])

        def end_epoch() -> None:
            state = {name: part.state_dict() for name, part in parts.items()}
            state |= {"history": history, "settings": self.settings}
            storage.save(self.out / "checkpoint.pt", "checkpoint", state)
            figures = (f"{key} {value:.4g}" for key, value in history[-1].items() if key != "epoch")
            print(f"Epoch {len(history)}/{self.recipe.epochs}:", ", ".join(figures), flush=True)

        for epoch in range(len(history), self.recipe.epochs):
            start = time.perf_counter()
            record = {"epoch": epoch + 1, "loss": trainer.train_epoch(splits.train, epoch)}
            if not math.isfinite(record["loss"]):
                raise ValueError(f"Training diverged in epoch {epoch + 1}. Try another --seed.")
            if splits.validation is not None:
                record["validation_accuracy"] = trainer.evaluate(splits.validation)[0]
            history.append({**record, "seconds": time.perf_counter() - start})
            world.from_first(end_epoch)

        if isinstance(trainer.model, ChebNet):
            world.from_first(lambda: trainer.model.save(self.out / "model.pt"))
        split, scored = self._scored(splits)
        accuracy, count = trainer.evaluate(scored)
        seconds = sum(record["seconds"] for record in history)
        scores = {f"{split}_accuracy": accuracy, f"{split}_items": count}
        return {**scores, "seconds": seconds, "history": history}

    def _finish(self, metrics: dict[str, Any]) -> None:
        if metrics["history"] and importlib.util.find_spec("matplotlib"):
            from matplotlib.figure import Figure

            from ..plot import training_curves

            figure = Figure(layout="constrained")
            training_curves(metrics, figure.subplots())
            with storage.replacing(self.out / "curves.png") as file:
                figure.savefig(file, format="png")
        with storage.replacing(
            self.out / "metrics.json"
        ) as file:  # Last: it marks the run as done.
            file.write(json.dumps(metrics, indent=2).encode())
