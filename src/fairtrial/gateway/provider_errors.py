"""What a provider's error means, and how long to wait before trying again."""

import math
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from fairtrial.records.ledger import Outcome

_OVERFLOW = re.compile(
    r"context[_ ](length|window|size)|prompt is too long|input token count|reduce the length|request_too_large", re.I
)
_DENIED = re.compile(
    r"insufficient_quota|usage_limit_reached|credit balance|API_KEY_INVALID|invalid_api_key|model_not_found"
    r'|authentication_error|billing_error|exceeded_current_quota|"quotaId": ?"\w*PerDay'
)
_REQUESTS_FAULT = re.compile(r"invalid_(request|prompt|image|base64)|INVALID_ARGUMENT|_policy")
_STORED_ITEM = re.compile(r"(?i)previous.response|item with id|file.?id")
_DELAY_IN_BODY = re.compile(r'"retryDelay": ?"([\d.]+)s"')


def classify(status: int | None, text: str, *, has_worked: bool = False) -> Outcome:
    """With no status, the error came inside a reply that had begun well."""
    if status == 413 or (status != 429 and _OVERFLOW.search(text)):
        return "overflow"
    if status in (401, 402) or _DENIED.search(text):
        return "denied"
    if status is None:
        return "rejected" if _REQUESTS_FAULT.search(text) else "failed"
    # Path and model are fixed, so once they have worked, their going is no request's doing. Nor is a proxy's page.
    is_gone = (status < 400 or status in (404, 405, 410)) and not _STORED_ITEM.search(text)
    if has_worked and (is_gone or text.lstrip().startswith("<")):
        return "failed"
    return "failed" if status in (408, 409, 429) or status >= 500 else "rejected"


def retry_delay_sec(headers: Mapping[str, str], text: str, attempt: int) -> float:
    """What the provider asked for; failing that, about a second, doubled at each attempt."""
    in_body = _DELAY_IN_BODY.search(text)
    after = headers.get("retry-after", "")
    for written, unit in ((headers.get("retry-after-ms", ""), 0.001), (after, 1), (in_body[1] if in_body else "", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(written) * unit) and seconds >= 0:
                return seconds
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(after).timestamp() - time.time())
    return 2.0 ** (attempt - 1) * random.uniform(0.75, 1.25)
