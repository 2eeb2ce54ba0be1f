"""What the translation services share: keys, batches, retries and errors."""

import logging
import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import sleep
from typing import Any, ClassVar, Literal, NamedTuple

import requests
import tenacity
import urllib3

from medanno.cache.translations import Batches, cached_translations
from medanno.errors import InputError, first_line
from medanno.translators.base import Translator

MAX_ATTEMPTS = 8
BACKOFF = tenacity.wait_exponential(max=60) + tenacity.wait_random(0, 0.9)  # In all it outlasts a quota per minute.
MAX_WAIT = 300
logger = logging.getLogger(__name__)

Fault = Literal["busy", "quota", "key", "request"]


class Request(NamedTuple):
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: Any


class Busy(Exception):
    """A fault that may pass. `asked` is the server's Retry-After, in seconds."""

    asked = 0.0


class Refusal(InputError):
    """The server has refused the request itself."""


class CloudTranslator(Translator):
    """A translator behind HTTP. Its key is read from the environment for each use, so no copy or pickle holds it."""

    key_variable: ClassVar[str]
    url_variable: ClassVar[str]
    timeout: ClassVar[float] = 60

    @property
    def url(self) -> str:
        return (os.environ.get(self.url_variable, "").strip() or self._vendor_url()).rstrip("/")

    @property
    def is_remote(self) -> bool:
        return True

    def check(self, source_language: str | None = None) -> None:
        self._key()

    @abstractmethod
    def _vendor_url(self) -> str: ...

    @abstractmethod
    def _fault(self, status: int, answer: str) -> Fault: ...

    def _key(self) -> str:
        key = os.environ.get(self.key_variable, "").strip()
        if not key:
            raise InputError(
                f"The translator {self.name} needs a key. Set the environment variable {self.key_variable}, "
                "or translate on this machine with --model.translator opus-mt."
            )
        if not re.fullmatch(r"[!-~]+", key):  # The HTTP client's own error would quote it.
            raise InputError(f"{self.key_variable} holds a space or a character that no key has. Copy the key again.")
        return key

    def _post_with_retries(self, session: requests.Session, request: Request) -> requests.Response:
        def fault(state: Any) -> Busy:
            return state.outcome.exception()

        retrying = tenacity.Retrying(
            sleep,
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, Busy) and error.asked <= MAX_WAIT),
            stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
            wait=lambda state: max(fault(state).asked, BACKOFF(state)),
            before_sleep=lambda state: logger.warning(
                "The translator %s %s. Trying again in %.0f s.", self.name, fault(state), state.upcoming_sleep
            ),
            reraise=True,
        )
        try:
            return retrying(self._post, session, request)
        except Busy as busy:
            remedy = f"Try again in {busy.asked:.0f} s." if busy.asked else "Check the network, or try again later."
            raise self._error(str(busy), remedy) from None

    def _post(self, session: requests.Session, request: Request) -> requests.Response:
        path, query, headers, body = request
        try:  # A redirect would carry the key to another host.
            response = session.post(
                self.url + path, params=query, headers=headers, json=body, timeout=self.timeout, allow_redirects=False
            )
        except ValueError:  # Each of requests' errors about a URL is one.
            raise self._error("has an address that is no URL", self._url_remedy()) from None
        except requests.RequestException as error:
            raise Busy(f"cannot be reached ({type(error).__name__})") from None
        if response.status_code < 300:
            return response
        cause = f"answered {response.status_code} ({self._message(response)})"
        if response.is_redirect or response.status_code == 404:
            raise self._error(cause, self._url_remedy())
        if (fault := self._fault(response.status_code, response.text)) != "busy":
            raise self._error(cause, self._remedy(fault), Refusal if fault == "request" else InputError)
        busy = Busy(cause)
        with suppress(urllib3.exceptions.InvalidHeader):
            busy.asked = urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", ""))
        raise busy

    def _message(self, response: requests.Response) -> str:
        message = response.text
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            answer = response.json()
            message = str(answer.get("error", answer)["message"])
        # A server or a proxy may quote the key back. It goes before the message is cut, or a part would stay.
        message = message.replace(self._key(), "…") if self._key() else message
        return first_line(Exception(message.strip() or response.reason))

    def _remedy(self, fault: Fault) -> str:
        return {
            "quota": "Its quota is used up: raise it, or wait until it is renewed.",
            "key": f"Check the key in {self.key_variable}, and that it may use this service.",
            "request": "Check --data.language, and that no question is thousands of words long.",
        }[fault]

    def _url_remedy(self) -> str:
        return f"Check {self.url_variable}, and any proxy."

    def _error(self, cause: str, remedy: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"The translator {self.name} {cause}. {remedy} What it has translated so far is cached.")


class Vendor(CloudTranslator):
    """A service that translates batches of texts."""

    max_texts: ClassVar[int]
    max_size: ClassVar[int]  # In the unit of `_size`.

    @abstractmethod
    def _request(self, texts: Sequence[str], language: str) -> Request: ...

    @abstractmethod
    def _parse(self, answer: Any) -> list[str]: ...

    @abstractmethod
    def _size(self, text: str) -> int: ...

    def _translations(self, texts: Sequence[str], language: str) -> dict[str, str]:
        return cached_translations(self.name, language, texts, lambda new: self._translate_batches(new, language))

    def _translate_batches(self, texts: Sequence[str], language: str) -> Batches:
        self.check()
        logger.warning("Sending %d question(s) to %s, to be translated.", len(texts), self.name)
        with requests.Session() as session:
            session.auth = lambda request: request  # Or a login in ~/.netrc would replace DeepL's key.
            for batch in self._batches(texts):
                response = self._post_with_retries(session, self._request(batch, language))
                try:
                    yield dict(zip(batch, map(str.strip, self._parse(response.json())), strict=True))
                except (ValueError, LookupError, TypeError):
                    raise self._error("did not answer with a translation for each text", self._url_remedy()) from None

    def _batches(self, texts: Sequence[str]) -> Iterator[list[str]]:
        """A text that is too large goes alone, and the vendor's refusal is reported."""
        batch: list[str] = []
        size = 0
        for text in texts:
            if batch and (len(batch) == self.max_texts or size + self._size(text) > self.max_size):
                yield batch
                batch, size = [], 0
            batch.append(text)
            size += self._size(text)
        yield batch
