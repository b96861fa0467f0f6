"""Keep credentials out of messages and logs."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

_USERINFO = re.compile(
    r"""(?<=://)
    (?! (?: (?<=http://) | (?<=https://) ) [^/@:]* : \d+ / )  # a host and its port, before a path that has an @
    (?: [^/@:?]* : [^?]*? | [^/?]* ) @                        # a user with a password, which may hold a slash, or alone
    (?= [^@/]* (?: / | $) )""",
    re.VERBOSE,
)
SECRET_OPTION = re.compile("key|secret|token|pass|auth|cred|sig|sas|cookie|header|param|connection", re.IGNORECASE)
_LIBRARIES = ("fsspec", "s3fs", "botocore", "aiobotocore", "aiohttp")
_SHORTEST = 6
"""Shorter values, such as the 1 of ``?v=1``, would be found in every message."""
_known: set[str] = set()


def split_query(url: str) -> tuple[str, str]:
    """Split a URL before its query. Outside HTTP, a question mark with no ``=`` after it is a wildcard."""
    is_http = re.search("https?://", url, re.IGNORECASE)
    query = re.search(r"\?.*" if is_http else r"\?[^/?=]+=.*", url, re.DOTALL)
    if query is None:
        return url, ""
    return url[: query.start()], query[0]


def shown(url: str) -> str:
    """Return a URL without its user, password and query."""
    address, _ = split_query(url)
    return "::".join(_USERINFO.sub("", link) for link in address.split("::"))


def has_user(url: str) -> bool:
    """Tell whether a URL has a user, with or without a password, before its host."""
    return _USERINFO.search(url) is not None


def remember(url: str, options: Mapping[str, Any]) -> None:
    """Note the credentials of a URL and its options, so that `scrubbed` removes them."""
    found = {*_in_url(url), *_in_options(options, is_secret=False)}
    found |= {unquote(secret) for secret in found}
    _known.update(secret for secret in found if len(secret) >= _SHORTEST)


def scrubbed(text: str) -> str:
    """Return another library's text without the credentials that are known, or that its URLs hold."""
    text = re.sub(r"""\w+://[^\s'"]+""", lambda url: shown(url[0]), text)
    for secret in sorted(_known.copy(), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def filter_logs() -> None:
    """Scrub the logs of the storage libraries that are loaded. At the level DEBUG, they print whole requests."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in _LIBRARIES:
            logging.getLogger(name).addFilter(_scrub_record)


def _scrub_record(record: logging.LogRecord) -> bool:
    text = record.getMessage()
    if record.exc_info:
        text += "\n" + logging.Formatter().formatException(record.exc_info)
    record.msg = scrubbed(text)
    record.args = None
    record.exc_info = None
    return True


def _in_url(url: str) -> Iterator[str]:
    address, query = split_query(url)
    for part in address.split("::"):
        for userinfo in _USERINFO.findall(part):
            user_and_password = userinfo.removesuffix("@")
            yield user_and_password
            yield user_and_password.partition(":")[2]

    query = query.removeprefix("?")
    yield query
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        if SECRET_OPTION.search(name):
            yield value


def _in_options(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _in_options(each, is_secret or bool(SECRET_OPTION.search(str(key))))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _in_options(each, is_secret)
    elif isinstance(value, str) and is_secret:
        yield value
        yield value.rpartition(" ")[2]  # the X of "Bearer X"
    elif isinstance(value, str):
        yield from _in_url(value)
