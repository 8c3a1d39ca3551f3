"""Writes a file all at once or not at all."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Like `open(path, "wb")`, but what was at the path stays whole unless the block ends without an exception.

    As with `open`, a link is followed, an existing file keeps its permissions, and a new one gets the usual ones.
    """
    if os.fspath(path).endswith(os.sep):  # `Path` would drop the slash, and make a file of it.
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    path = Path(path)
    old = path.stat() if path.exists() else None
    if old and not stat.S_ISREG(old.st_mode):  # A device or a pipe has no contents to keep, and must not be replaced.
        with path.open("wb") as stream:
            yield (whole := io.BytesIO())  # Zip files go by the stream's position, which /dev/null does not keep.
            stream.write(whole.getbuffer())
        return
    if old and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".jaxsimp-{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as stream:
            if old:
                with suppress(OSError):  # Only some users may give a file away.
                    os.fchown(stream.fileno(), -1, old.st_gid)
                    os.fchown(stream.fileno(), old.st_uid, -1)
                os.fchmod(stream.fileno(), stat.S_IMODE(old.st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()
