"""The one training loop."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from ..datasets import GraphSignalDataset, SignalLoader
from .data import augment
from .distributed import World
from .recipes import Recipe


def _losses(logits: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
    if recipe.squared_loss:
        return (logits - F.one_hot(y, logits.size(1))).square().sum(dim=1) / 2
    return F.cross_entropy(logits, y, reduction="none", label_smoothing=recipe.label_smoothing)


class Trainer:
    """Each epoch depends only on the seed, its number and the state before it."""

    def __init__(self, model: Any, recipe: Recipe, seed: int, world: World) -> None:
        self.model, self.recipe, self.seed, self.world = model.to(world.device), recipe, seed, world
        self.synchronized = world.wrap(self.model)
        self.rates = recipe.conv_rate or recipe.rate, recipe.rate
        groups: Any = [
            {"params": model.convs.parameters(), "weight_decay": 0.0},
            {"params": model.lins.parameters(), "weight_decay": recipe.l2},
        ]
        self.optimizer: torch.optim.Optimizer
        if recipe.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(groups, momentum=0.9, foreach=False)
        else:
            decoupled = recipe.optimizer == "adamw"
            self.optimizer = torch.optim.Adam(groups, fused=True, decoupled_weight_decay=decoupled)

    def _set_rates(self, epochs_done: float) -> None:
        factor = self.recipe.rate_decay ** math.floor(epochs_done)
        if self.recipe.one_cycle:
            progress = epochs_done / self.recipe.epochs
            factor *= min(progress / 0.1, (1 - progress) / 0.9)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = factor * rate

    def train_epoch(self, dataset: GraphSignalDataset, epoch: int) -> float:
        """The mean loss. The processes split each batch, so their number changes no gradient."""
        world, recipe = self.world, self.recipe
        rng = np.random.default_rng([self.seed, epoch])
        batches = torch.from_numpy(rng.permutation(len(dataset))).split(recipe.batch_size)
        torch.manual_seed(int(rng.integers(2**62)) + world.rank)
        self.model.train()
        total = torch.zeros((), device=world.device)
        hidden = True if world.rank else None
        for step, indices in enumerate(
            tqdm(batches, f"Epoch {epoch + 1}", leave=False, disable=hidden)
        ):
            own = indices[world.rank :: world.size].tolist()
            batch = dataset.batch(own or [0])  # With no share, it still joins the exchange.
            logits = self.synchronized(augment(batch.x.to(world.device), recipe))
            loss = _losses(logits, batch.y.to(world.device), recipe)[: len(own)].sum()
            self._set_rates(epoch + (step + 0.5) / len(batches))
            self.optimizer.zero_grad()
            (loss * (world.size / len(indices))).backward()
            self.optimizer.step()
            total += loss.detach()
        return world.total(total.item())[0] / len(dataset)

    @torch.no_grad()
    def evaluate(self, dataset: GraphSignalDataset) -> tuple[float, int]:
        """The accuracy, and the number of items that it is over."""
        self.model.eval()
        own = range(self.world.rank, len(dataset), self.world.size)
        correct = count = 0.0
        for batch in SignalLoader(dataset, self.recipe.batch_size, sampler=own):
            predicted = self.model(batch.x.to(self.world.device)).argmax(dim=1).cpu()
            correct, count = correct + int((predicted == batch.y).sum()), count + len(predicted)
        correct, count = self.world.total(correct, count)
        return correct / count, int(count)
