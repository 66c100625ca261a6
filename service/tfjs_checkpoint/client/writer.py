"""The writing side of a run: its settings, the writer's id, how far training has come, and delivery."""

import logging
import uuid
from collections.abc import Callable, Iterable
from functools import partial

from tfjs_checkpoint.client.errors import CheckpointError, ServiceError
from tfjs_checkpoint.client.frame import MEDIA_TYPE, Frame, read_blocks
from tfjs_checkpoint.client.records import Document, OnProgress, Snapshot, plain, position_of
from tfjs_checkpoint.client.spool import Spool
from tfjs_checkpoint.client.transport import Transport, is_away

log = logging.getLogger("tfjs_checkpoint")

# Refusals that are about the frame itself, and that no later attempt will change.
_FINAL_STATUSES = (400, 409, 413, 415, 422)


class Writer:
    def __init__(self, transport: Transport, path: str, settings: Document, spool: Spool) -> None:
        self._transport, self._path = transport, path
        self.settings: Document = plain(settings, "A run's monitor, keep and config")
        self._settings_sent = not settings
        self._id: str | None = None
        self.spool = spool
        #: The position, as far as this process knows. It goes on across calls of `fit`.
        self.epoch = self.batch = 0
        self.step: int | None = None
        #: The furthest snapshot that `save` has stored.
        self.furthest: Snapshot | None = None

    @property
    def is_claimed(self) -> bool:
        return self._id is not None

    def claim(self, options: Document) -> Document:
        """Become the run's one writer. What an earlier process left in the spool goes first, under its own id."""
        self.send_spool()
        answer: Document = self._transport.call("POST", f"{self._path}/writer", body={**self.settings, **options})
        self.forget()
        self._id, self._settings_sent = answer["writer"], True
        return answer

    def forget(self) -> None:
        """Count from the start, and send the settings again with the next write."""
        self.epoch, self.batch, self.step, self.furthest = 0, 0, None, None
        self._settings_sent = not self.settings

    def move_to(self, record: Snapshot) -> None:
        self.epoch, self.batch, self.step = record["epoch"], record["batch"], record["step"]

    def send_settings(self) -> None:
        """For writes with no resume before them. As in a resume, a config is never changed in passing."""
        if self._settings_sent:
            return
        self._transport.call("PUT", f"{self._path}/settings", body=self.settings)
        self._settings_sent = True

    def save(self, frame: Frame, *, overwrite: bool, on_progress: OnProgress | None) -> Snapshot:
        self.send_settings()
        # Or a save with no position would take the epoch of a snapshot that waits.
        self.send_spool()
        record = self._post(partial(frame.blocks, on_progress), frame.size, new_key(), self._id, overwrite)
        self.furthest = max(record, self.furthest or record, key=position_of)
        return record

    def save_or_spool(self, frame: Frame) -> bool:
        """Whether the frame arrived. If not, it waits behind the others, so that snapshots arrive in order."""
        key = new_key()
        try:
            self.send_spool()
            self._post(frame.blocks, frame.size, key, self._id)
        except CheckpointError as error:
            if not is_away(error):
                raise
            self.spool.add(frame, key, self._id)
            log.warning("%s The snapshot waits in %s, and training goes on.", error, self.spool.folder)
            return False
        return True

    def send_spool(self) -> None:
        refused = []
        for waiting in self.spool:
            try:
                size = waiting.path.stat().st_size
                self._post(partial(read_blocks, waiting.path), size, waiting.key, waiting.writer)
            except FileNotFoundError:
                continue  # Another process of this run has sent it.
            except ServiceError as error:
                if error.status not in _FINAL_STATUSES:
                    raise
                refused.append((self.spool.set_aside(waiting), error))
            waiting.path.unlink(missing_ok=True)
        if refused:
            path, reason = refused[0]
            log.warning(
                "%d spooled snapshot(s) were refused, and are kept in %s: %s", len(refused), path.parent, reason
            )

    def log(self, points: list[Document], key: str) -> None:
        self.send_settings()
        headers = _headers(key, self._id)
        self._transport.call("POST", f"{self._path}/metrics", body={"points": points}, headers=headers)

    def _post(
        self, blocks: Callable[[], Iterable[bytes]], size: int, key: str, writer: str | None, overwrite: bool = False
    ) -> Snapshot:
        headers = {**_headers(key, writer), "Content-Type": MEDIA_TYPE, "Content-Length": str(size)}
        record: Snapshot = self._transport.call(
            "POST", f"{self._path}/snapshots", query={"overwrite": overwrite}, headers=headers, content=blocks
        )
        return record


def new_key() -> str:
    """Names one write across all its attempts, so that the service applies it once."""
    return uuid.uuid4().hex


def _headers(key: str, writer: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key, **({"Checkpoint-Writer": writer} if writer else {})}
