"""A provider that fails."""

import time
from email.utils import formatdate
from http.client import IncompleteRead

import pytest

from fairtrial.errors import ProviderAccessError
from fairtrial.gateway.provider_errors import classify, retry_delay_sec
from fairtrial.gateway.session import ATTEMPTS
from tests.support.gateway import PATHS
from tests.support.model import Cut, Error

every_protocol = pytest.mark.parametrize("protocol", PATHS)


def test_a_retry_waits_as_asked_and_the_agent_sees_only_the_answer(connect):
    _, caller = connect("chat", Error(429, headers={"retry-after": "1"}), Error(529))
    began = time.monotonic()
    assert caller.call()[0] == 200 and time.monotonic() - began >= 1
    assert [each["status"] for each in caller.ledger()] == [429, 529, 200]
    assert caller.session.provider_error is None and caller.session.waited_sec >= 1


def test_retries_are_bounded_however_often_the_harness_tries_again(connect):
    server, caller = connect("chat", *[Error(429)] * 50)
    assert [caller.call()[0] for _ in range(5)] == [429, 429, 429, 401, 401]
    assert (
        len(server.requests) == ATTEMPTS + 2 and caller.session.is_over and "429" in str(caller.session.provider_error)
    )


def test_a_wait_past_the_limit_is_not_begun(connect):
    server, caller = connect("chat", Error(429, headers={"retry-after": "86400"}))
    assert (caller.call()[0], len(server.requests), caller.session.is_over) == (429, 1, True)


@pytest.mark.parametrize(
    "error", [Error(401), Error(404), Error(400, "API_KEY_INVALID"), Error(429, "insufficient_quota")]
)
def test_a_bad_key_or_model_is_not_retried(connect, error):
    server, caller = connect("chat", error)
    caller.call()
    assert len(server.requests) == 1 and isinstance(caller.session.provider_error, ProviderAccessError)


def test_a_redirect_is_not_followed(connect):
    server, caller = connect("chat", Error(307, headers={"location": "/v1/chat/completions"}))
    assert (caller.call()[0], len(server.requests)) == (307, 1)


@every_protocol
@pytest.mark.parametrize("ending", [None, "\n"])
def test_a_stream_cut_in_mid_reply_is_cut_for_the_agent_and_has_no_cost(connect, protocol, ending):
    _, caller = connect(protocol, Cut(ending), model="gpt-5.5")
    with pytest.raises(IncompleteRead):
        caller.call(stream=True)
    assert caller.session.provider_error
    assert caller.call(stream=True)[0] == 200
    cut, _ = caller.ledger()
    assert (cut["outcome"], cut["cost_usd"], cut["billable"]) == ("cut", None, True) and cut["charge_usd"] > 0
    assert caller.session.provider_error is None


@pytest.mark.parametrize(
    ("protocol", "ending"),
    [
        ("messages", 'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error"}}\n\n'),
        ("responses", 'data: {"type": "response.failed", "response": {"error": {"code": "server_error"}}}\n\n'),
        ("chat", 'data: {"error": {"message": "overloaded"}}\n\ndata: [DONE]\n\n'),
        ("gemini", '{"error": {"code": 503, "status": "UNAVAILABLE"}}'),
    ],
)
def test_an_error_inside_a_stream_is_the_providers(connect, protocol, ending):
    _, caller = connect(protocol, Cut(ending))
    assert caller.call(stream=True)[1].endswith(ending)
    assert caller.ledger()[0]["outcome"] == "failed" and caller.session.provider_error


def test_a_whole_reply_that_is_cut_is_asked_for_again(connect):
    _, caller = connect("chat", Cut())
    assert caller.call()[0] == 200 and [each["outcome"] for each in caller.ledger()] == ["failed", "ok"]


def test_each_way_of_saying_when_to_retry_is_read():
    assert retry_delay_sec({"retry-after-ms": "250", "retry-after": "1"}, "", 1) == 0.25
    assert retry_delay_sec({}, '{"retryDelay": "7s"}', 1) == 7
    assert 20 < retry_delay_sec({"retry-after": formatdate(time.time() + 60, usegmt=True)}, "", 1) <= 60
    assert 3 <= retry_delay_sec({"retry-after": "nan"}, "", 3) <= 5


def test_a_rate_limit_on_tokens_is_not_a_full_context():
    assert classify(429, "input token count per minute exceeded") == "failed"
    assert classify(400, "prompt is too long: 210000 tokens") == "overflow"


@pytest.mark.parametrize(
    ("status", "text", "outcome"),
    [
        (404, '{"error": "The model does not exist"}', "failed"),
        (308, "", "failed"),
        (400, "<html>Bad gateway</html>", "failed"),
        (404, '{"error": "Previous response not found"}', "rejected"),
        (400, '{"error": "messages: roles must alternate"}', "rejected"),
    ],
)
def test_once_a_path_has_worked_only_an_error_about_the_request_is_the_agents(status, text, outcome):
    assert (classify(status, text, has_worked=True), classify(status, text)) == (outcome, "rejected")
