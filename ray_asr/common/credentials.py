"""Credentials in URIs, such as `s3://KEY:SECRET@bucket/run`.

They are removed from a URI when it enters the program, and are held only in this module's registry,
keyed by the URI's address. `StoragePath.fs` looks them up, so no path contains a secret.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

# pathlib collapses `s3://` to `s3:/`.
_SCHEME = r"(?:[A-Za-z][A-Za-z0-9+.-]{0,30}://|\b(?:s3|gs):/)"
# A secret may contain an unescaped `/`, `?` or `@`. In `HOST:PORT/a@b`, there is none.
_USER_INFO = r"(?:[^/:@?]*:(?!\d{1,5}/)[^@]*|[^/:@?]*)(?:@[^/@?]*)*"
_S3_USER_INFO = r"(?<=s3://)[^/:@?]*:\d+/[^@]*"  # a bucket has no port
_URI = re.compile(rf"({_SCHEME})(?:({_S3_USER_INFO}|{_USER_INFO})@)?([^?]*)(?:\?(.*))?", re.DOTALL)
_URI_IN_TEXT = re.compile(rf"""{_SCHEME}[^\s"'`]*""")
_SECRET_OPTION = r"(?i:key|key_?id|secret|token|password|pwd|sig|signature|credentials?)="
# In these, the name before `@` selects a container, a user or anonymous access.
_PUBLIC_USER = re.compile(r"(?:abfss?|hdfs|viewfs)://[^:]*|gc?s://anonymous")


@dataclass(frozen=True)
class Credentials:
    """Empty for a location that uses the file system's defaults, such as the `AWS_*` variables."""

    user_info: str = field(default="", repr=False)
    options: str = field(default="", repr=False)  # the secret part of the query string

    def __bool__(self) -> bool:
        return bool(self.user_info or self.options)

    def add_to(self, uri: str) -> str:
        if self.user_info:
            escaped = (quote(unquote(part), safe="") for part in self.user_info.split(":", 1))
            uri = uri.replace("://", f"://{':'.join(escaped)}@", 1)
        return f"{uri}{'&' if '?' in uri else '?'}{self.options}" if self.options else uri


_registry: dict[str, Credentials] = {}  # by address: `scheme://bucket/key`, without a query


def _split_uri(text: str) -> tuple[str, str, Credentials]:
    """Return `text` without credentials, the address of its URI (empty if none), and those."""
    if ":/" not in text or not (match := _URI.search(text)):
        return text, "", Credentials()
    scheme, user_info, path, query = match.groups("")
    if _PUBLIC_USER.fullmatch(scheme + user_info) and user_info:
        user_info, path = "", f"{user_info}@{path}"
    options = query.split("&")
    secret = [option for option in options if re.match(f"[^=]*{_SECRET_OPTION}", option)]
    if credentials := Credentials(user_info, "&".join(secret)):
        query = "&".join(option for option in options if option not in secret)
        text = f"{text[: match.start()]}{scheme}{path}{'?' * bool(query)}{query}"
    return text, scheme + path.rstrip("/"), credentials


def _iter_ancestors(address: str) -> Iterator[str]:
    """Yield `address`, then each of its parents up to the bucket."""
    while "://" in address:
        yield address
        address = address.rpartition("/")[0]


def _register(address: str, credentials: Credentials) -> None:
    inherited = next((_registry[a] for a in _iter_ancestors(address) if a in _registry), None)
    if address and (inherited is None or (credentials and credentials != inherited)):
        _registry[address] = credentials


def find_credentials(address: str) -> Credentials:
    """Those of the nearest registered location in the same bucket, preferring a parent.

    A table's credentials thus apply to the audio directory next to it.
    """
    for ancestor in _iter_ancestors(address):
        if ancestor in _registry:
            return _registry[ancestor]
    registry = get_registry()
    for ancestor in _iter_ancestors(address):
        siblings = (registry[other] for other in registry if other.startswith(f"{ancestor}/"))
        if (credentials := max(siblings, key=bool, default=None)) is not None:
            return credentials
    return Credentials()


def get_registry() -> dict[str, Credentials]:
    """A copy, to pass to `update_registry` in another process. It must never be stored."""
    return _registry.copy()


def update_registry(registry: Mapping[str, Credentials]) -> None:
    _registry.update(registry)


def _map_strings(value: Any, function: Callable[[str], str]) -> Any:
    if type(value) is dict:  # a subclass, such as a DatasetDict, is not a container of settings
        return {key: _map_strings(item, function) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, function) for item in value]
    return function(value) if isinstance(value, str) else value


def extract_uri_credentials(uri: str) -> str:
    """Register the credentials of `uri`, if it has any, and return it without them."""
    uri, address, credentials = _split_uri(uri)
    if credentials:
        _register(address, credentials)
    return uri


def extract_setting_credentials[T](values: T) -> T:
    """`extract_uri_credentials` for nested values. A URI without any gets the defaults."""

    def extract_value(value: str) -> str:
        value, address, credentials = _split_uri(value)
        for other, registered in get_registry().items() if credentials else []:
            if not registered and other.startswith(f"{address}/"):
                _registry.pop(other, None)
        _register(address, credentials)
        return value

    return _map_strings(values, extract_value)


def extract_stored_credentials[T](values: T) -> T:
    """For the URIs and messages that release 0.1.0 stored. Credentials in settings override."""

    def extract_value(value: str) -> str:
        if not _URI.match(value):
            return redact_credentials(value)
        value, address, credentials = _split_uri(value)
        if credentials and _registry.keys().isdisjoint(_iter_ancestors(address)):
            _register(address, credentials)
        return value

    return _map_strings(values, extract_value)


def extract_column_credentials(uris: Any) -> Any:
    """`extract_uri_credentials` for an Arrow string column. Returns `uris` if no cell has any."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not pc.any(pc.match_substring_regex(uris, rf":/.*(?:@|\?.*{_SECRET_OPTION})")).as_py():
        return uris
    cells = uris.to_pylist()
    addresses: dict[tuple[Credentials, str], list[str]] = defaultdict(list)
    for index, cell in enumerate(cells):
        if cell:
            cells[index], address, credentials = _split_uri(cell)
            if credentials:
                addresses[credentials, "/".join(address.split("/")[:3])].append(address)
    # One entry for each key and bucket keeps the registry small. Keys that share it need more.
    scopes: dict[str, Credentials] = {}
    for (credentials, _), group in addresses.items():
        parts = [address.split("/") for address in (min(group), max(group))]
        scope = "/".join(os.path.commonprefix(parts))  # noqa: RUF071
        scopes |= dict.fromkeys(group if scope in scopes else [scope], credentials)
    update_registry(scopes)
    result = pa.array(cells, uris.type)
    return pa.chunked_array([result]) if isinstance(uris, pa.ChunkedArray) else result


def redact_credentials(text: str) -> str:
    """Remove the credentials from each URI in `text`, without registering them."""
    if ":/" not in text:
        return text
    return _URI_IN_TEXT.sub(lambda match: _split_uri(match[0])[0], text)
