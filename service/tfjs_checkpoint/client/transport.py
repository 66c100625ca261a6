"""HTTP: addresses, retries, problem documents, and downloads that are checked as they stream."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, TypeVar

import httpx
import tenacity

from tfjs_checkpoint.client.errors import (
    ConflictError,
    InputError,
    IntegrityError,
    NotFoundError,
    ServiceError,
    UnreachableError,
)
from tfjs_checkpoint.client.records import Document, OnProgress, decode, plain

T = TypeVar("T")

_PASSING_STATUSES = (408, 429, 502, 503, 504)
_LONGEST_WAIT = 30.0
_CONNECT_TIMEOUT = 10.0


class Transport:
    def __init__(self, url: str, token: str | None, timeout: float, retries: int) -> None:
        address = _parse_url(url)
        self._token = _check_token(token)
        self._retries = retries
        self.url = str(address).rstrip("/")
        # Lengths, ranges and hashes are those of the bytes as stored, so no proxy may compress them.
        headers = {"Accept-Encoding": "identity", "User-Agent": "tfjs-checkpoint-python"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        limits = httpx.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT))
        self._client = httpx.Client(base_url=address, headers=headers, timeout=limits)

    def close(self) -> None:
        self._client.close()

    def call(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        content: Callable[[], Iterable[bytes]] | None = None,
        repeatable: bool = True,
        raw: bool = False,
    ) -> Any:
        """One request, and its JSON answer.

        `content` gives the body anew for each attempt. A request that isn't `repeatable` is sent again only when it
        can't have had an effect. A `raw` answer holds the user's own JSON, in which "NaN" stays a string.
        """
        document = None if body is None else plain(body, "The request")

        def attempt() -> Any:
            response = self._client.request(
                method,
                path,
                params=_given(query),
                json=document,
                headers=headers,
                content=content() if content else None,
            )
            self._check(response)
            if response.status_code == 204:
                return None
            try:
                return response.json() if raw else decode(response.json())
            except ValueError:
                detail = f"{self.url} answered with something that isn't JSON. Is that the checkpoint service?"
                raise ServiceError(detail, response.status_code) from None

        return self._retry(attempt, repeatable)

    def pages(self, path: str, query: Mapping[str, Any] | None = None) -> Iterator[Document]:
        query = {"limit": 1000, **(query or {})}
        while True:
            page = self.call("GET", path, query=query)
            yield page
            if not page.get("next"):
                return
            query["cursor"] = page["next"]

    def items(self, path: str, query: Mapping[str, Any] | None = None) -> list[Any]:
        return [item for page in self.pages(path, query) for item in page["items"]]

    def download(
        self,
        path: str,
        file: IO[bytes],
        *,
        query: Mapping[str, Any] | None = None,
        sha256: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> httpx.Headers:
        """Stream into an empty file, going on after a break, and check the hash: `sha256`, or else the answer's."""
        download = _Download(file, sha256, on_progress)

        def attempt() -> httpx.Headers:
            with self._client.stream("GET", path, params=_given(query), headers=download.headers()) as response:
                self._check(response)
                download.receive(response)
                return response.headers

        return self._retry(attempt, repeatable=True)

    def _retry(self, attempt: Callable[[], T], repeatable: bool) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass if repeatable else _had_no_effect),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=_wait,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except UnicodeEncodeError as error:
            raise InputError(f"The request holds {error.object[error.start]!r}, which is not text.") from None
        except httpx.RequestError as error:
            cause = self._hide_token(str(error).rstrip(".") or type(error).__name__)
            if _had_no_effect(error):
                message = f"Can't reach the service at {self.url}: {cause}. Start it with `tfjs-checkpoint serve`"
                message += ", or set TFJS_CHECKPOINT_URL."
            else:
                message = f"The service at {self.url} broke off: {cause}."
                message += "" if repeatable else " The request may have taken effect."
            # httpx's error holds the request, and so the token.
            raise UnreachableError(message) from None

    def _check(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        try:
            problem = json.loads(response.read())
            detail, code = str(problem["detail"]), problem.get("code")
        except (ValueError, KeyError, TypeError):
            detail, code = f"{self.url} answered {response.status_code} {response.reason_phrase}.", None
            if response.has_redirect_location:
                detail += f" It redirects to {response.headers['Location']}: give the service's final address."
        if response.status_code == 401 and not self._token:
            detail += " This client takes it from TFJS_CHECKPOINT_TOKEN."
        kind = {404: NotFoundError, 409: ConflictError}.get(response.status_code, ServiceError)
        if (delay := response.headers.get("Retry-After", "")).isdecimal() and kind is ServiceError:
            raise _BusyError(self._hide_token(detail), response.status_code, code, float(delay))
        raise kind(self._hide_token(detail), response.status_code, code)

    def _hide_token(self, text: str) -> str:
        return text.replace(self._token, "[token]") if self._token else text


class _BusyError(ServiceError):
    def __init__(self, detail: str, status: int, code: str | None = None, retry_after: float = 0) -> None:
        super().__init__(detail, status, code)
        self.retry_after = retry_after


class _Download:
    """The state of one download, across its attempts."""

    def __init__(self, file: IO[bytes], sha256: str | None, on_progress: OnProgress | None) -> None:
        self._file, self._known_sha256, self._on_progress = file, sha256, on_progress
        self._start(httpx.Headers())

    def _start(self, headers: httpx.Headers) -> None:
        self._file.seek(0)
        self._file.truncate()
        self._hash, self._done = hashlib.sha256(), 0
        self._etag = headers.get("ETag")
        self._total = int(headers["Content-Length"]) if "Content-Length" in headers else None
        self._sha256 = self._known_sha256 or _announced_sha256(headers)

    def headers(self) -> dict[str, str]:
        # If-Range makes the service start again, should the ref have moved to other bytes.
        if self._done and self._etag and not self._etag.startswith("W/"):
            return {"Range": f"bytes={self._done}-", "If-Range": self._etag}
        return {}

    def receive(self, response: httpx.Response) -> None:
        if response.status_code != 206:
            self._start(response.headers)
        for block in response.iter_bytes():
            self._file.write(block)
            self._hash.update(block)
            self._done += len(block)
            if self._on_progress:
                self._on_progress(self._done, self._total)
        self._file.flush()
        if fault := self._fault():
            self._start(httpx.Headers())
            raise IntegrityError(f"The download of {response.url.path} is damaged: {fault}.")

    def _fault(self) -> str | None:
        if self._total is not None and self._done != self._total:
            return f"it has {self._done} bytes, not {self._total}"
        if self._sha256 and self._hash.hexdigest() != self._sha256:
            return f"its SHA-256 is {self._hash.hexdigest()}, not {self._sha256}"
        return None


def is_away(error: BaseException) -> bool:
    """Whether the same request may succeed later."""
    return isinstance(error, UnreachableError) or _may_pass(error)


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, ServiceError):
        return error.status in _PASSING_STATUSES
    return isinstance(error, httpx.TransportError | IntegrityError)


def _had_no_effect(error: BaseException) -> bool:
    return isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | _BusyError)


_backoff = tenacity.wait_exponential(multiplier=0.25, max=_LONGEST_WAIT) + tenacity.wait_random(0, 0.1)


def _wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, _BusyError) else 0
    return max(_backoff(state), min(asked, _LONGEST_WAIT))


def _announced_sha256(headers: httpx.Headers) -> str | None:
    match = re.search(r"sha-256=:([A-Za-z0-9+/]{43}=):", headers.get("Repr-Digest", ""))
    return base64.b64decode(match[1]).hex() if match else None


def _given(query: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (query or {}).items() if value is not None and value is not False}


def _parse_url(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip())
        if address.scheme in ("http", "https") and address.host and not (address.query or address.userinfo):
            return address
    except httpx.InvalidURL:
        pass
    # The text isn't repeated, because it may hold a password.
    raise InputError(
        "The service's URL must look like http://HOST:PORT or https://HOST/PATH, with no password or query."
    )


def _check_token(token: str | None) -> str | None:
    # A token read from a file ends in a newline, and an error about a bad header would quote it.
    token = (token or "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError("The token holds a space or a character that no token has. Copy it again.")
    return token or None
