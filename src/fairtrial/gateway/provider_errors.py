"""Working out what a provider's error means, and how long to wait before trying again."""

import math
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from fairtrial.records.ledger import Outcome

# The providers' ways of saying that a request does not fit the model's context.
_OVERFLOW = re.compile(
    r"context[_ ](length|window|size)|prompt is too long|input token count|reduce the length|request_too_large", re.I
)
# Errors that waiting does not cure: a wrong key or model, no credit, or a used-up daily quota.
_DENIED = re.compile(
    r"insufficient_quota|usage_limit_reached|credit balance|API_KEY_INVALID|invalid_api_key|model_not_found"
    r'|authentication_error|billing_error|exceeded_current_quota|"quotaId": ?"\w*PerDay'
)
# Errors that blame the request's content.
_BAD_REQUEST = re.compile(r"invalid_(request|prompt|image|base64)|INVALID_ARGUMENT|_policy")
# Errors about an earlier response or a file that the request names. Such a 404 is the request's fault.
_STORED_ITEM = re.compile(r"(?i)previous.response|item with id|file.?id")
_DELAY_IN_BODY = re.compile(r'"retryDelay": ?"([\d.]+)s"')


def classify(status: int | None, text: str, *, has_worked: bool = False) -> Outcome:
    """Return the ledger's outcome for a provider's error.

    `status` is None for an error inside a reply that began with HTTP 200. `has_worked` says whether this trial has
    already had an answer on the same path.
    """
    if status == 413 or (status != 429 and _OVERFLOW.search(text)):
        return "overflow"
    if status in (401, 402) or _DENIED.search(text):
        return "denied"
    if status is None:
        return "rejected" if _BAD_REQUEST.search(text) else "failed"
    # A trial's path and model never change. If they worked before and are now gone or redirected, the provider is at
    # fault and not the request. The same goes for a proxy's HTML error page.
    is_gone = (status < 400 or status in (404, 405, 410)) and not _STORED_ITEM.search(text)
    if has_worked and (is_gone or text.lstrip().startswith("<")):
        return "failed"
    return "failed" if status in (408, 409, 429) or status >= 500 else "rejected"


def retry_delay_sec(headers: Mapping[str, str], text: str, attempt: int) -> float:
    """Return the wait that the provider asked for. If it named none, return about a second, doubled at each attempt."""
    retry_after = headers.get("retry-after", "")
    candidates = [(headers.get("retry-after-ms", ""), 0.001), (retry_after, 1)]
    in_body = _DELAY_IN_BODY.search(text)
    if in_body:
        candidates.append((in_body[1], 1))
    for number, unit_sec in candidates:
        with suppress(ValueError):
            seconds = float(number) * unit_sec
            if math.isfinite(seconds) and seconds >= 0:
                return seconds
    with suppress(ValueError, OverflowError):  # Retry-After may also be a date.
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 2.0 ** (attempt - 1) * random.uniform(0.75, 1.25)
