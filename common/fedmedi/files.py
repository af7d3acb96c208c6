"""Reading users' files, and writing ours so that a crash leaves nothing half done."""

import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer
import filelock
import fsspec

from fedmedi.errors import InputError

MAX_FILE_BYTES = 2 * 2**30


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """The file's content, unpacked if its name says that it is compressed."""
    compression = fsspec.utils.infer_compression(path.name.lower())
    try:
        too_large = path.stat().st_size > limit
        if not too_large:
            with path.open("rb") as packed:
                content: bytes = fsspec.compression.compr[compression](packed, mode="r").read(
                    limit + 1
                )
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read ({error}). Check or replace it.") from None
    if too_large or len(content) > limit:
        raise InputError(f"{path}: is larger than the limit of {limit // 2**20:,} MiB.")
    return content


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    text = charset_normalizer.from_bytes(
        read_bytes(path, limit), threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if text is None:
        raise InputError(f"{path}: is not readable text. Save it as UTF-8.")
    return str(text)


def entry_named(folder: Path, name: str) -> Path | None:
    """In any letter case."""
    return next((path for path in sorted(folder.iterdir()) if path.name.lower() == name), None)


def visible_files(folder: Path) -> list[Path]:
    """At any depth, without what file managers and office programs leave behind."""
    clutter = (".", "~$", "__macosx", "thumbs.db", "desktop.ini")
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(part.lower().startswith(clutter) for part in path.relative_to(folder).parts)
    ]


def link_or_copy(source: Path, target: Path) -> None:
    """A hard link takes no space, but cannot cross file systems."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copyfile(source, target)


def write_atomically(path: Path, content: bytes, mode: int = 0o600, durable: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(handle, mode)
            if durable:
                os.fsync(handle)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists and is not empty. Choose a new folder.")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A private draft that becomes `folder` once it is whole. Nothing is overwritten."""
    require_unused(folder)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # An empty folder may be a mount point or the working directory, so it is filled in place.
    in_place = folder.exists()
    draft = Path(tempfile.mkdtemp(dir=folder if in_place else folder.parent, prefix=".draft-"))
    try:
        yield draft
        if in_place:
            for entry in list(draft.iterdir()):
                entry.rename(folder / entry.name)
        else:
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a second process out of a run's folder."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder}: is in use by another process. Choose another.") from None
    with lock:
        yield
