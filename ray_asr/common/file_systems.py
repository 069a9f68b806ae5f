"""Connecting to an object store through pyarrow."""

import time
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from pyarrow import fs as arrow_fs

from ray_asr.common.credentials import Credentials
from ray_asr.common.errors import UserError

_MAX_S3_ATTEMPTS = 10  # with exponential backoff, for about 25 s
_BACKOFF_SEC = 0.025


class _RetryingS3FileSystem(arrow_fs.S3FileSystem):
    """Retries server errors too. `from_uri` takes no retry strategy, and pickling would drop it."""

    def __init__(self, options: dict[str, Any]) -> None:
        strategy = arrow_fs.AwsDefaultS3RetryStrategy(_MAX_S3_ATTEMPTS)
        super().__init__(**options, retry_strategy=strategy)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), super().__reduce__()[1]


@cache
def open_file_system(root_uri: str, credentials: Credentials) -> Any:
    try:
        file_system = arrow_fs.FileSystem.from_uri(credentials.add_to(root_uri))[0]
    except (OSError, ValueError) as error:
        raise UserError(
            f"Can't open {root_uri.partition('?')[0]}: {error}. "
            "Check the URI, the credentials and AWS_ENDPOINT_URL."
        ) from None  # pyarrow's message quotes the URI with its credentials
    if file_system.type_name == "s3":
        return _RetryingS3FileSystem(*file_system.__reduce__()[1])
    return file_system


def retry_short_reads[**P, T](read: Callable[P, T]) -> Callable[P, T]:
    """pyarrow can't retry a failed read that is shorter than the error's body, which overflows."""

    @wraps(read)
    def read_with_retries(*args: P.args, **kwargs: P.kwargs) -> T:
        for attempt in range(1, _MAX_S3_ATTEMPTS):
            try:
                return read(*args, **kwargs)
            except OSError as error:
                if "Failed to flush response stream" not in str(error):
                    raise
                time.sleep(_BACKOFF_SEC * 2**attempt)
        return read(*args, **kwargs)

    return read_with_retries
