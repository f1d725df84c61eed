"""``python -m pyg_cheb_coarsen``."""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ..checks import check_count
from .distributed import World, join_world
from .recipes import RECIPES, TABLES
from .run import Run


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See --help.\n")


def _build_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:20} {recipe.summary}" for name, recipe in RECIPES.items())
    style: dict = {"epilog": f"recipes:\n{listing}"}
    style["formatter_class"] = argparse.RawDescriptionHelpFormatter
    parser = _Parser(prog="python -m pyg_cheb_coarsen", **style)
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="train one recipe", **style)
    train.add_argument("recipe", metavar="RECIPE", help="one of those below")
    train.add_argument("--out", type=Path, help="the run's folder (default: runs/RECIPE)")
    train.add_argument("--validate", action="store_true", help="score on held-out training data")
    reuse = train.add_mutually_exclusive_group()
    reuse.add_argument("--resume", action="store_true", help="continue the run in --out")
    reuse.add_argument("--overwrite", action="store_true", help="replace the run in --out")

    reproduce = commands.add_parser("reproduce", help="run one of the paper's tables")
    reproduce.add_argument("table", choices=TABLES)
    reproduce.add_argument("--out", type=Path, default=Path("runs"), help="holds a folder a recipe")

    for command in (train, reproduce):
        command.add_argument("--root", type=Path, help="the dataset's root (default: data/NAME)")
        command.add_argument("--epochs", type=int, help="instead of the recipe's own")
        command.add_argument("--seed", type=int, default=0)
        command.add_argument("--device", default="cpu")
        command.add_argument("--vectors", type=Path, help="word vectors for news20-prelearned")
    return parser


def _plan(name: str, options: argparse.Namespace, out: Path, validate: bool = False) -> Run:
    if name not in RECIPES:
        raise ValueError(f"There is no recipe '{name}'. 'train --help' lists them.")
    recipe = RECIPES[name]
    if options.epochs is not None:
        recipe = dataclasses.replace(recipe, epochs=check_count("--epochs", options.epochs))
    root, seed = options.root or Path("data", recipe.data), check_count("--seed", options.seed, 0)
    return Run(name, recipe, root, out.expanduser(), seed, validate, options.vectors)


def _train(options: argparse.Namespace, world: World) -> str:
    out = options.out or Path("runs", options.recipe)
    run = _plan(options.recipe, options, out, options.validate)
    metrics = run.execute(world, options.resume, options.overwrite)
    split = "validation" if options.validate else "test"
    return f"{split.title()} accuracy {metrics[f'{split}_accuracy']:.2%}. The run is in '{out}'."


def _reproduce(options: argparse.Namespace, world: World) -> str:
    lines = [f"\nTable {options.table}", f"{'Recipe':20} {'Paper':>6} {'Ours':>6} Epochs Seconds"]
    for name, published in TABLES[options.table].items():
        ours = "  (needs --vectors)"
        if options.vectors or RECIPES[name].data_settings.get("embedding") != "file":
            if world.rank == 0:
                print(f"{name}: {RECIPES[name].summary}", flush=True)
            metrics = _plan(name, options, options.out / name).execute(world, resume=True)
            accuracy, epochs = 100 * metrics["test_accuracy"], len(metrics["history"]) or ""
            ours = f"{accuracy:6.2f} {epochs:>6} {metrics['seconds']:7.0f}"
        lines.append(f"{name:20} {published:6.2f} {ours}")
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _build_parser().parse_args(arguments)
    try:
        with join_world(options.device) as world:
            report = (_train if options.command == "train" else _reproduce)(options, world)
            if world.rank == 0:
                print(report)
    except KeyboardInterrupt:
        again = "with --resume" if options.command == "train" else "again"
        print(f"Interrupted. Run the command {again} to continue.", file=sys.stderr)
        sys.exit(130)
    except (OSError, ValueError, ImportError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
