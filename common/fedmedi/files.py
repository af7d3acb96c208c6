"""Reading users' files, and writing ours so that a crash leaves nothing half done."""

import errno
import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import charset_normalizer
import filelock
import fsspec

from fedmedi.errors import InputError

MAX_FILE_BYTES = 2 * 2**30
UNREADABLE = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """The file's content, unpacked if its name says that it is compressed."""
    try:
        too_large = path.stat().st_size > limit
        if not too_large:
            with unpacked(path) as file:
                content: bytes = file.read(limit + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except UNREADABLE as error:
        raise InputError(f"{path}: cannot be read ({error}). Check or replace it.") from None
    if too_large or len(content) > limit:
        raise InputError(f"{path}: is larger than the limit of {limit // 2**20:,} MiB.")
    return content


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """A binary file, whose reading may raise one of `UNREADABLE`."""
    compression = fsspec.utils.infer_compression(path.name.lower())
    unpack = _only_member if compression == "zip" else fsspec.compression.compr[compression]
    with path.open("rb") as packed:
        yield unpack(packed, mode="r")


def _only_member(packed: IO[bytes], mode: Literal["r"]) -> IO[bytes]:
    archive = zipfile.ZipFile(packed, mode)
    members = [m for m in archive.infolist() if not m.is_dir() and _is_visible(Path(m.filename))]
    if len(members) != 1:
        raise zipfile.BadZipFile(f"it holds {len(members)} files, so unpack it first")
    if members[0].flag_bits & 1:
        raise zipfile.BadZipFile("it has a password, so unpack it first")
    return archive.open(members[0])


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
    """At any depth."""
    paths = sorted(folder.rglob("*"))
    return [path for path in paths if path.is_file() and _is_visible(path.relative_to(folder))]


def _is_visible(path: Path) -> bool:
    """Not what file managers and office programs leave behind."""
    clutter = (".", "~$", "__macosx", "thumbs.db", "desktop.ini")
    return not any(part.lower().startswith(clutter) for part in path.parts)


def link_or_copy(source: Path, target: Path) -> None:
    """A hard link takes no space, but cannot cross file systems."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copyfile(source, target)


def write_atomically(
    path: Path, content: bytes | Iterable[bytes], mode: int = 0o600, durable: bool = True
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fchmod(handle, mode)
            if durable:
                os.fsync(handle)
        Path(draft).replace(path)
        if durable:
            _sync_names(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        Path(draft).unlink(missing_ok=True)


def append_line(path: Path, line: bytes, durable: bool = False) -> None:
    """The whole line or, on a full disk, none of it."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab", 0) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            if file.write(line + b"\n") <= len(line):
                file.truncate(size)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if durable:
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None


def drop_torn_line(path: Path) -> None:
    """A power cut can leave the start of a line, which would spoil the next one."""
    with path.open("r+b") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        if file.read() not in (b"", b"\n"):
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))


def _sync_names(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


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
        _sync_names(folder if in_place else folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a second process out of a run's folder."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{folder}: is in use by another process. Let that one go on, or stop it first."
        ) from None
    with lock:
        yield
