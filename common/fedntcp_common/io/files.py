"""Writing files so that a crash leaves the old content or the new, never a part."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path


def write_atomically(path: Path, content: bytes | str, *, private: bool = False, durable: bool = True) -> None:
    """A private file is readable by its owner alone."""
    mode = 0o600 if private else 0o666
    with replacing(path, durable) as draft, open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Names a draft to write, which then replaces `path` in one step. A durable file survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        with naming(path):
            yield draft
            if durable:
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def overwrite(path: Path, content: bytes) -> None:
    """For a private file of one fixed size within a disk sector. It does not wait for the disk, so it is quick."""
    with naming(path), open(path, "r+b", opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o600)) as file:
        file.write(content)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Gives an `OSError` this path. The system names no file when a write finds the disk full."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise


def describe_os_error(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."


def beside(folder: Path, suffix: str) -> Path:
    """A file next to the folder, which restoring the folder from a backup does not touch."""
    folder = folder.resolve()
    return folder.parent / f"{folder.name}{suffix}"


def private_folder(path: Path) -> Path:
    """Create a folder that only its owner can enter."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path
