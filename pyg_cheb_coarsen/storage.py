"""Files that are written whole or not at all, name their format, and load without running code."""

import contextlib
import os
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch

PathLike = str | os.PathLike[str]
FORMAT_VERSIONS = {"model": 1, "dataset": 1, "text dataset": 1, "checkpoint": 1}


class UnreadableFileError(ValueError):
    """The file is damaged, or is not the kind of file that was asked for."""


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a new file that takes the place of ``path`` once it is complete."""
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.part_{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Delete what killed writers of ``path`` left behind. No other writer may be running."""
    for partial in path.parent.glob(f"{path.name}.part_*"):
        partial.unlink()


def save(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        header = {"format": f"pyg_cheb_coarsen {kind}", "version": FORMAT_VERSIONS[kind]}
        torch.save({**header, **content}, file)


def load(path: PathLike, kind: str) -> dict[str, Any]:
    problem = f"'{path}' is not a pyg_cheb_coarsen {kind} file, or it is truncated or damaged."
    with Path(path).expanduser().open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():  # torch.load does not verify the checksums.
                raise zipfile.BadZipFile("A checksum is wrong.")
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:  # A damaged file can raise nearly any type.
            raise UnreadableFileError(problem) from error
    if not isinstance(content, dict) or content.get("format") != f"pyg_cheb_coarsen {kind}":
        raise UnreadableFileError(problem)
    if content.get("version") != FORMAT_VERSIONS[kind]:
        raise UnreadableFileError(
            f"'{path}' has {kind} format {content.get('version')}, and this release reads format "
            f"{FORMAT_VERSIONS[kind]}. Upgrade pyg_cheb_coarsen."
        )
    return content
