"""Files and their links. A link is a hold on the file's content, and carries its description."""

import builtins
import hashlib
import mimetypes
import re
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from datetime import datetime
from functools import cache, partial
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, ConfigDict

from statekeep import ConfigError, ConflictError, CorruptDataError, Keep, LimitError, NotFoundError
from statekeep.adapter import Retry, is_lost_race
from statekeep.backend import Expected
from statekeep.plugin import Host, Owner, Row, SharedRows, Trial, twin
from statekeep_files._content import (
    BATCH,
    SPACE,
    UPLOAD_TTL,
    Content,
    Readable,
    Source,
    new_id,
    piece_name,
    stalled,
    stream_of,
)
from statekeep_files._hashes import Hashes
from statekeep_files._reader import FileReader

_ID = re.compile("([0-9a-f]{24})([0-9a-f]{24})")
_MIME_TYPE = re.compile(r"[\w.+!#$&^-]+/[\w.+!#$&^-]+( *;[ -~]*)?", re.ASCII)
_MAX_TEXT = 1024
# The last part of a link's name if the file has no thread.
_NAMESPACE = "-"
# In the description of a link that does not count yet.
_PENDING = "pending"


class FileInfo(BaseModel):
    """What is known of a file without its bytes."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    #: As it was given, so it is not safe to use as a path.
    name: str
    mime_type: str
    #: In bytes.
    size: int
    #: The content's SHA-256, in hex.
    sha256: str
    created_at: datetime


class Files:
    """The files of a Keep's namespace. One of more than `max_size` bytes is refused."""

    def __init__(self, keep: Keep, *, max_size: int = 2_000_000_000) -> None:
        if not isinstance(keep, Keep):
            raise ConfigError(f"Files takes a Keep, not {type(keep).__name__}.")
        if type(max_size) is not int or max_size < 0:
            raise ConfigError(f"max_size must be a whole number of bytes, not {max_size!r}.")
        self.keep = keep
        self._max_size = max_size
        self._rows = SharedRows(keep, SPACE)
        self._hashes = Hashes(keep)

    def put(
        self,
        data: bytes | bytearray | memoryview | Readable,
        *,
        name: str,
        mime_type: str | None = None,
        thread_id: str | Owner | None = None,
        recorded_in: str | None = None,
    ) -> FileInfo:
        """Store bytes, or the rest of a binary stream, as a new file. It appears only once whole.

        With `thread_id` it goes with that thread. With no `mime_type`, the name's suffix decides.

        A plugin that will write the file's id to a row passes that row's `store_key` as
        `recorded_in`, and calls `confirm` afterwards. If it dies between, a sweep frees the file.

        Raises:
            LimitError: It has more than `max_size` bytes.
            NotFoundError: There is no such thread.
            ErasedError: The thread or the namespace was deleted during the upload.
        """
        name = _text(name, "name")
        mime_type = _text(_guess_type(name) if mime_type is None else mime_type, "mime_type")
        if not _MIME_TYPE.fullmatch(mime_type):
            raise ConfigError(f"mime_type must look like 'image/png', not {mime_type!r}.")
        stream = stream_of(data, self._max_size)
        about = {"name": name, "mime_type": mime_type}
        return Host(self.keep).as_run(self._put, stream, about, thread_id, recorded_in)

    def confirm(self, file_id: str, thread_id: str | None = None) -> bool:
        """Say that a file has been recorded. False means that it was too late: put it again."""
        link = _link_name(file_id, None if thread_id is None else Owner(thread_id))
        return self._rows.confirm(*link.split("/", 1))

    def open(self, file_id: str) -> FileReader:
        """Return a file as a seekable binary stream, or raise `NotFoundError`."""
        content = Content(self.keep, _split(file_id)[0])
        check = partial(self.info, file_id)
        return FileReader(self.keep, content, check().size, file_id, check)

    def info(self, file_id: str) -> FileInfo:
        """Describe a file, or raise `NotFoundError`."""
        return _info(file_id, self._about(file_id))

    def list(self, thread_id: str | None = None) -> builtins.list[FileInfo]:
        """Return a thread's files, or with no `thread_id` all of the namespace's, oldest first."""
        if thread_id is not None:
            _text(thread_id, "thread_id")
        links = [n for n in self._rows.hold_names(thread_id=thread_id) if _ID.match(_file_id(n))]
        found = self._described(links)
        if thread_id is None:
            # A link may have been replaced by another since it was listed.
            for file_id in set(map(_file_id, links)) - found.keys():
                with suppress(NotFoundError):
                    found[file_id] = self._about(file_id)
        files = (_info(file_id, about) for file_id, about in found.items())
        return sorted(files, key=lambda file: (file.created_at, file.id))

    def link(self, file_id: str, thread_id: str) -> None:
        """Add a file to a thread. From then on, it goes with the last of its threads.

        Raises:
            NotFoundError: There is no such file, or no such thread.
        """
        Host(self.keep).as_run(self._link, file_id, thread_id)

    def delete(self, file_id: str) -> bool:
        """Remove a file from the namespace and all its threads, and say whether it was there."""
        was_there = False
        with suppress(NotFoundError):
            # Again, for a link that was added meanwhile.
            while links := self._link_names(file_id):
                was_there |= self._unlink(links)
        return was_there

    def _put(
        self, stream: Readable, about: dict[str, Any], thread: str | Owner | None, key: str | None
    ) -> FileInfo:
        owner = thread if isinstance(thread, Owner | None) else Host(self.keep).owner(thread)
        upload = Content(self.keep, new_id())
        source = Source(stream, self._max_size, upload.renew)
        is_small = len(pieces := [*islice(source, BATCH)]) < BATCH
        # A long stream's hash is known only at its end, so it is stored before it is recognised.
        with nullcontext() if is_small else upload.leased():
            if not is_small:
                upload.write(chain((pieces.pop(0) for _ in range(BATCH)), source))
            sha256 = source.sha256.hexdigest()
            about |= {"size": source.size, "sha256": sha256, "created": Host.now()}
            tags = self._hashes.tags(sha256)
            for _ in Retry():
                found = [self._rows.find(tag) for tag in tags]
                for other in (Content(self.keep, id) for id, _ in found if id):
                    # The other may be freed until it is held.
                    with suppress(NotFoundError, CorruptDataError):
                        if other.matches(sha256, upload.renew):
                            return self._create(about, owner, key, other.id)
                alias = tags[0], found[0][1]
                try:
                    if is_small:
                        return self._create(about, owner, key, new_id(), (pieces, alias))
                    self._rows.set_alias(upload.id, *alias)
                    return self._create(about, owner, key, upload.id)
                except NotFoundError:
                    if not is_small:
                        raise stalled() from None
                except ConflictError as error:
                    if not is_lost_race(error):
                        raise
        raise AssertionError

    def _create(
        self,
        about: dict[str, Any],
        owner: Owner | None,
        recorded_in: str | None,
        content_id: str,
        new: tuple[Iterable[bytes], tuple[str, Expected]] | None = None,
    ) -> FileInfo:
        """Make a file of stored content, or with `new` of these pieces under this alias."""
        file_id = content_id + new_id()
        name, row = _link_name(file_id, owner).partition("/")[2], Row(about, owner)
        trial = Trial(recorded_in, file_id, Host.expiry(UPLOAD_TTL)) if recorded_in else None
        try:
            if new:
                values = {piece_name(number): piece for number, piece in enumerate(new[0])}
                self._rows.create(content_id, values, (name, row), new[1], trial)
            else:
                self._rows.hold(content_id, name, row, trial=trial)
        except BaseException:
            # The caller never learns the id. A lock that it has lost must not keep the file.
            with suppress(Exception):
                Host(self.keep).outside_locks(self._rows.release, content_id, name)
                self._rows.confirm(content_id, name)
            raise
        return _info(file_id, about)

    def _link(self, file_id: str, thread_id: str) -> None:
        about, owner = self._about(file_id), Host(self.keep).owner(thread_id)
        link = _link_name(file_id, owner)
        for _ in Retry():
            try:
                self._try_link(link, about, owner)
                break
            except ConflictError as error:
                if not is_lost_race(error):
                    raise
        if unthreaded := self._rows.holds([_link_name(file_id, None)]):
            self._unlink(unthreaded)

    def _try_link(self, link: str, about: dict[str, Any], owner: Owner) -> None:
        """Add a link as pending, see that the file is still there, and only then make it count.

        A delete that comes after that look finds the pending link, and removing it fails the last
        write. No pending link vouches for another, so any number of them cannot undo a delete.
        """
        file_id, (content_id, _, name) = _file_id(link), link.partition("/")
        hold = partial(self._rows.hold, content_id, name)
        try:
            if not self._rows.holds([link]):
                pending = Row(about | {_PENDING: True}, owner, Host.expiry(UPLOAD_TTL))
                hold(pending, if_version=None)
            if not (row := self._rows.holds([link]).get(link)):
                raise ConflictError(f"The link to the file {file_id!r} was removed.")
            if _PENDING in row.value:
                try:
                    self._about(file_id)
                except NotFoundError:
                    self._rows.release(content_id, name, row.version)
                    raise
                hold(Row(about, owner), if_version=row.version)
        except NotFoundError:
            raise _missing(file_id) from None

    def _unlink(self, links: Iterable[str]) -> bool:
        was_there = False
        for link in links:
            content_id, _, name = link.partition("/")
            was_there |= self._rows.release(content_id, name)
        return was_there

    def _link_names(self, file_id: str) -> builtins.list[str]:
        return self._rows.hold_names("{}/{}/".format(*_split(file_id)))

    def _about(self, file_id: str) -> dict[str, Any]:
        """Read one link. If all have gone, list again: one may have been replaced by another."""
        tried: builtins.list[str] = []
        while (links := self._link_names(file_id)) and links != tried:
            for link in (tried := links):
                for about in self._described([link]).values():
                    return about
        raise _missing(file_id)

    def _described(self, links: Iterable[str]) -> dict[str, dict[str, Any]]:
        """Return by file id what those links say that are in force."""
        found = self._rows.holds(links).items()
        return {_file_id(link): row.value for link, row in found if _PENDING not in row.value}

    aput = twin(put)
    aconfirm = twin(confirm)
    aopen = twin(open)
    ainfo = twin(info)
    alist = twin(list)
    alink = twin(link)
    adelete = twin(delete)


def _split(file_id: str) -> tuple[str, str]:
    """Return the content's id, and the part that is the file's own."""
    if not isinstance(file_id, str):
        raise ConfigError(f"A file id must be a string, not {type(file_id).__name__}.")
    if not (match := _ID.fullmatch(file_id)):
        raise _missing(file_id)
    return match[1], match[2]


def _link_name(file_id: str, owner: Owner | None) -> str:
    thread = owner and owner.thread_id.encode("utf-8", "surrogatepass")
    last = hashlib.blake2b(thread, digest_size=16).hexdigest() if thread else _NAMESPACE
    return "/".join([*_split(file_id), last])


def _file_id(link: str) -> str:
    return "".join(link.split("/")[:2])


def _info(file_id: str, about: dict[str, Any]) -> FileInfo:
    created_at = Host.to_datetime(about["created"])
    fields = {name: about[name] for name in ("name", "mime_type", "size", "sha256")}
    # Not validated, since pydantic refuses the lone surrogates that a name from a disk may have.
    return FileInfo.model_construct(id=file_id, created_at=created_at, **fields)


def _missing(file_id: str) -> NotFoundError:
    return NotFoundError(f"There is no file {file_id[:100]!r}.")


def _text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise ConfigError(f"{what} must be a string that is not empty, not {value!r:.100}.")
    if len(value) > _MAX_TEXT:
        raise LimitError(f"{what} may have at most {_MAX_TEXT:,} characters.")
    return "".join(value)  # a subclass would be stored with its class


@cache
def _types() -> dict[str, str]:
    """Return Python's own table, so that the answer does not depend on the machine's."""
    loose, strict = mimetypes.MimeTypes().types_map
    return loose | strict


def _guess_type(name: str) -> str:
    return _types().get(PurePosixPath(name).suffix.lower(), "application/octet-stream")
