"""MNIST on a pixel graph."""

import gzip
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from ..checks import check_count
from ..graph import gaussian_knn_graph
from ..storage import PathLike
from .signals import Signals, Transform
from .stored_dataset import RawFile, StoredDataset

_MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
_CHECKSUMS = {
    "train-labels-idx1-ubyte.gz": (
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
    ),
    "train-images-idx3-ubyte.gz": (
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
    ),
    "t10k-labels-idx1-ubyte.gz": (
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
    ),
    "t10k-images-idx3-ubyte.gz": (
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
    ),
}


def pixel_graph(side: int, k: int = 8) -> Data:
    """The Gaussian k-NN graph of a square image's pixels, row by row, with their ``pos``."""
    rows, columns = np.divmod(np.arange(side * side), side)
    pos = torch.from_numpy(np.stack([columns, side - 1 - rows], axis=1))
    graph = gaussian_knn_graph(pos, k)
    graph.pos = pos.to(torch.get_default_dtype())
    return graph


class MNISTGrid(StoredDataset):
    """MNIST (LeCun, Cortes and Burges) as signals in [0, 1] on the graph of its 28x28 pixels.

    There are 60,000 training and 10,000 test images.

    Args:
        root: The dataset's folder. The four standard files are downloaded to ``root/raw``, unless
            they are there already.
        train: The training or the test images.
        k: The number of neighbours of a pixel.
        transform: Applied to an item on each access.
        pre_transform: Applied to every item once. It must give them all the same graph.
        pre_filter: Keeps the items for which it is true.
        force_reload: Process the raw files again.
    """

    raw_files = tuple(
        RawFile(name, tuple(mirror + name for mirror in _MIRRORS), sha256)
        for name, sha256 in _CHECKSUMS.items()
    )

    def __init__(
        self,
        root: PathLike,
        train: bool = True,
        k: int = 8,
        transform: Transform | None = None,
        pre_transform: Transform | None = None,
        pre_filter: Callable[[Data], bool] | None = None,
        force_reload: bool = False,
    ) -> None:
        self.k = check_count("k", k)
        super().__init__(
            root,
            train,
            {"k": self.k},
            self._build,
            transform,
            pre_transform,
            pre_filter,
            force_reload,
        )

    def _read_idx(self, name: str, axes: int) -> torch.Tensor:
        path = self._raw_path(name)
        try:
            content = gzip.decompress(path.read_bytes())
            shape = np.frombuffer(content, ">u4", count=axes, offset=4)
            return torch.tensor(
                np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(shape)
            )
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
            raise ValueError(
                f"'{path}' is not a whole gzipped MNIST file ({error}). Delete it to have it "
                "downloaded again."
            ) from error

    def _build(self) -> dict[str, Any]:
        content: dict[str, Any] = {}
        for split, prefix in (("train", "train"), ("test", "t10k")):
            images = self._read_idx(f"{prefix}-images-idx3-ubyte.gz", axes=3)
            labels = self._read_idx(f"{prefix}-labels-idx1-ubyte.gz", axes=1)
            content[split] = {"pixels": images.flatten(1), "labels": labels}
        return {**content, "graph": pixel_graph(images.size(1), self.k).to_dict()}

    def _unpack(self, split: dict[str, Any], content: dict[str, Any]) -> Signals:
        return Signals.of(Data(**content["graph"]), split["pixels"] / 255, split["labels"])
