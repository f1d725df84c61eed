"""Datasets that download their raw files, and keep what they process.

PyG's own machinery is not used, because it turns off TLS verification, writes in place, serves old
data for new arguments and loads by full pickle.
"""

import http.client
import io
import os
import pickle
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
import torch_geometric
import xxhash
from filelock import FileLock
from torch_geometric.data import Data
from tqdm import tqdm

from .. import storage
from .signal_dataset import PRE_TRANSFORM_REMEDY, GraphSignalDataset
from .signals import Signals, Transform, only_coarsens


class RawFile(NamedTuple):
    name: str
    urls: tuple[str, ...]
    sha256: str


def download(file: RawFile, folder: Path) -> None:
    from sklearn.datasets import fetch_file

    folder.mkdir(parents=True, exist_ok=True)
    storage.remove_partials(folder / file.name)
    for url in tqdm(file.urls, f"Downloading {file.name}", leave=False, disable=None):
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Retry downloading")
                fetch_file(url, folder, file.name, file.sha256, n_retries=1)
            return
        except (OSError, http.client.HTTPException) as error:
            failure = error
    raise OSError(
        f"Could not download {file.name} ({failure}). Fetch {file.urls[0]} yourself and save it "
        f"as '{folder / file.name}'."
    ) from failure


class _StockOnlyPickler(pickle.Pickler):
    """Refuses users' own classes and functions, whose code a pickle would not capture."""

    def reducer_override(self, obj: Any) -> Any:
        module = getattr(obj, "__module__", None) if callable(obj) else None
        if (module or "builtins").split(".")[0] not in (
            "builtins",
            "torch_geometric",
            "pyg_cheb_coarsen",
        ):
            raise pickle.PicklingError(f"{obj!r} can change without its name changing.")
        return NotImplemented


def _identify(transform: Transform | None) -> bytes | None:
    """What determines the result of ``transform``, or ``None`` if that cannot be known."""
    buffer = io.BytesIO()
    try:
        _StockOnlyPickler(buffer).dump((torch_geometric.__version__, transform))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return buffer.getvalue()


class StoredDataset(GraphSignalDataset):
    """A subclass names its raw files, and builds both splits from them."""

    raw_files: ClassVar[tuple[RawFile, ...]]

    def __init__(
        self,
        root: storage.PathLike,
        train: bool,
        settings: dict[str, Any],
        build: Callable[[], dict[str, Any]],
        transform: Transform | None,
        pre_transform: Transform | None,
        pre_filter: Callable[[Data], bool] | None,
        force_reload: bool,
    ) -> None:
        self._folder = Path(root).expanduser()
        self.train = train
        self._processed_names: list[str] = []
        key = repr(sorted(settings.items())).encode()
        content = self._cached(key, lambda: self._download_and(build), force_reload)
        signals = self._unpack(content["train" if train else "test"], content)
        self._read_extras(content, signals, pre_transform)
        if pre_filter is not None:
            signals = signals.select([i for i, item in enumerate(signals) if pre_filter(item)])

        def pre_transformed() -> Signals:
            return signals.transformed(pre_transform, PRE_TRANSFORM_REMEDY)

        # Coarsening is quicker than reading its result. Users' own code is never trusted to be
        # the same as last time. That leaves PyG's transforms to be stored.
        identity = None if only_coarsens(pre_transform) or pre_filter else _identify(pre_transform)
        if identity is None:
            signals = pre_transformed()
        else:
            key += repr((train, content["build"])).encode() + identity
            stored = self._cached(key, lambda: pre_transformed().to_dict(), force_reload)
            signals = Signals.from_dict(stored)
        self._hold(signals, transform, pre_transform)
        self.root, self.pre_filter = os.fspath(self._folder), pre_filter

    def _unpack(self, split: dict[str, Any], content: dict[str, Any]) -> Signals:
        return Signals.from_dict(split)

    def _read_extras(
        self, content: dict[str, Any], plain: Signals, pre_transform: Transform | None
    ) -> None:
        """Take what else ``build`` returned."""

    @property
    def raw_file_names(self) -> list[str]:
        return [file.name for file in self.raw_files]

    @property
    def processed_file_names(self) -> list[str]:
        return self._processed_names

    def _raw_path(self, name: str) -> Path:
        return self._folder / "raw" / name

    def _raw_digest(self) -> str | None:
        """``None`` if a raw file is absent: what was processed from it then stays valid."""
        paths = [self._raw_path(name) for name in self.raw_file_names]
        if not all(path.exists() for path in paths):
            return None
        return xxhash.xxh3_128_hexdigest(b"".join(path.read_bytes() for path in paths))

    def _download_and(self, build: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        for file in self.raw_files:
            if not self._raw_path(file.name).exists():
                download(file, self._folder / "raw")
        return {**build(), "build": os.urandom(8).hex()}

    def _cached(
        self, key: bytes, build: Callable[[], dict[str, Any]], force: bool
    ) -> dict[str, Any]:
        """What is stored under ``key``. One process builds it, while any others wait."""
        key += str(torch.get_default_dtype()).encode()
        version = storage.FORMAT_VERSIONS["dataset"]
        name = f"{self.raw_files[0].name.split('-')[0]}-v{version}-{xxhash.xxh3_64_hexdigest(key)}"
        path = self._folder / "processed" / f"{name}.pt"
        self._processed_names.append(path.name)

        def read() -> dict[str, Any] | None:
            try:
                content = storage.load(path, "dataset")
            except (FileNotFoundError, storage.UnreadableFileError):
                return None
            return content if self._raw_digest() in (None, content["source"]) else None

        if not force and (content := read()):
            return content
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / "lock"):
            if not force and (content := read()):
                return content
            storage.remove_partials(path)
            content = {**build(), "source": self._raw_digest()}
            storage.save(path, "dataset", content)
        return content
