"""A provider that fails: how long the gateway waits for it, and what the agent sees."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead

import pytest

from fairtrial.errors import ProviderAccessError, ProviderError, ProviderPauseError
from fairtrial.gateway import provider_request
from fairtrial.gateway.replies import read_reply
from tests.support.bench import eventually
from tests.support.gateway import PATHS
from tests.support.model import Cut, Error, Held

every_protocol = pytest.mark.parametrize("protocol", PATHS)
ERROR_EVENTS = {
    "messages": 'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error"}}\n\n',
    "responses": 'data: {"type": "response.failed", "response": {"error": {"code": "server_is_overloaded"}}}\n\n',
    "chat": ': PROCESSING\n\ndata: {"error": {"message": "overloaded"}}\n\ndata: [DONE]\n\n',
    "gemini": '{"error": {"code": 503, "status": "UNAVAILABLE"}}',
}


def send_and_hang_up(caller, when, *, stream=False):
    with caller.start(stream=stream):
        eventually(when)


def test_a_retry_waits_as_asked_and_the_agent_sees_only_the_answer(connect):
    _, caller = connect("chat", Error(429, headers={"retry-after": "1"}), Error(529), Error(500))
    began = time.monotonic()
    assert caller.call()[0] == 200 and time.monotonic() - began >= 1
    assert [call["cause"] for call in caller.ledger()] == ["rate_limit", "rate_limit", "outage", None]
    assert caller.session.provider_error is None and caller.session.waited_sec >= 1


@pytest.mark.parametrize("error", [Error(429), Error(500), Error(404, "no such model")])
def test_when_patience_runs_out_the_trial_ends_and_the_harness_cannot_try_again(connect, error):
    server, caller = connect(patience_sec=1)
    caller.call()
    server.fails = lambda _: error
    assert caller.call()[0] in (error.status, 502) and caller.session.is_over and caller.session.waited_sec >= 1
    sent = len(server.requests)
    assert (caller.call()[0], len(server.requests)) == (401, sent)
    assert type(caller.session.provider_error) is ProviderError
    assert f"HTTP {error.status}" in str(caller.session.provider_error)


@pytest.mark.slow
def test_a_spell_of_rate_limits_loses_none_of_32_trials_and_they_share_one_back_off(connect):
    """Two minutes of 429s and 529s with no Retry-After, against five minutes of patience, thirty times as fast."""
    server, *trials = connect(trials=32, patience_sec=10)
    ends_at = time.monotonic() + 4
    server.fails = lambda _: time.monotonic() < ends_at and Error((429, 529)[len(server.requests) % 2], headers={})
    with ThreadPoolExecutor(32) as pool:
        assert set(pool.map(lambda caller: caller.call()[0], trials)) == {200}
        assert len(server.requests) < 3 * 32  # Backing off separately, each would have been refused about ten times.

        # All can be under way at once again, or the barrier would break.
        together = threading.Barrier(32, timeout=30)
        server.fails = lambda _: together.wait() and None
        assert set(pool.map(lambda caller: caller.call()[0], trials)) == {200} and not together.broken
    assert not any(caller.session.provider_error for caller in trials)


def test_fewer_calls_are_sent_at_once_to_a_provider_that_takes_only_two(connect):
    server, *trials = connect(trials=16)
    slots = threading.Semaphore(2)

    def take_two_at_once(_):
        if not slots.acquire(blocking=False):
            return Error(429, headers={})
        time.sleep(0.02)
        return slots.release()

    server.fails = take_two_at_once
    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(lambda caller: caller.call()[0], trials)) == {200}
    assert len(server.requests) - len(server.answers) < 2 * 16


@pytest.mark.parametrize("status", [429, 500])
def test_a_request_that_always_fails_does_not_hold_up_the_other_trials(connect, status):
    server, stuck, other = connect(trials=2)
    server.fails = lambda body: "poison" in body and Error(status)
    with stuck.start({"poison": True}):
        eventually(lambda: len(stuck.session.ledger.calls) >= 2)
        assert other.call()[0] == 200 and not stuck.session.is_over


@pytest.mark.parametrize(
    "error",
    [
        Error(429, "insufficient_quota"),
        Error(403, "Key limit exceeded (total limit)."),
        Error(429, headers={"retry-after": "86400"}),
        Error(403, {"message": "Denied."}, {"x-amzn-errortype": "AccessDeniedException:http://internal"}),
        Error(401),
        Cut('data: {"error": {"code": 402, "message": "Add more."}}\n\n'),
    ],
)
def test_an_account_or_key_that_stops_working_is_not_retried_and_pauses_the_run(connect, error):
    server, caller = connect("chat", "ls", error)
    caller.call()
    caller.call(stream=True)
    assert isinstance(caller.session.provider_error, ProviderPauseError)
    assert caller.session.is_over and len(server.requests) == 2


def test_an_unknown_error_pauses_the_run_once_it_is_all_that_three_trials_get(connect):
    on_hold = Error(400, "This organization is on hold.")
    _, *trials = connect("chat", on_hold, "ls", on_hold, on_hold, on_hold, trials=5)
    errors = []
    for caller in trials:
        caller.call()
        errors.append(type(caller.session.provider_error))
    assert errors == [ProviderError, type(None), ProviderError, ProviderError, ProviderPauseError]


def test_a_harness_may_recover_from_an_unknown_error(connect):
    _, caller = connect("chat", *[Error(400, "This beta is unknown.")] * 4)
    assert [caller.call()[0] for _ in range(5)] == [400, 400, 400, 400, 200]
    assert caller.session.provider_error is None


@pytest.mark.parametrize(
    "error", [Error(401), Error(404), Error(400, "API_KEY_INVALID"), Error(400, "anthropic-workspace-id is required")]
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


@every_protocol
def test_an_error_at_the_start_of_a_stream_is_retried_unseen_and_costs_nothing(connect, protocol):
    _, caller = connect(protocol, Cut(ERROR_EVENTS[protocol], has_output=False), Cut(has_output=False))
    _, reply = caller.call(stream=True)
    calls = caller.ledger()
    assert [(call["cause"], call["billable"]) for call in calls] == [
        ("rate_limit", False),
        ("outage", False),
        (None, True),
    ]
    assert reply == calls[-1]["response"] and caller.session.provider_error is None


@every_protocol
def test_errors_in_mid_stream_cost_the_harness_only_one_of_its_retries(connect, protocol):
    _, caller = connect(protocol, *[Cut(ERROR_EVENTS[protocol])] * 3, patience_sec=15)
    assert caller.call(stream=True)[1].endswith(ERROR_EVENTS[protocol]) and caller.session.provider_error
    time.sleep(0.2)
    _, reply = caller.call(stream=True)
    calls = caller.ledger()
    assert [call["outcome"] for call in calls] == ["failed", "failed", "failed", "ok"]
    assert reply == calls[-1]["response"] and caller.session.waited_sec >= 0.2


@pytest.mark.parametrize(
    "step", [Cut(ERROR_EVENTS["chat"]), Error(200, {"error": "broke " * 40, "usage": {"completion_tokens": 9}})]
)
def test_retries_that_are_billed_stop_at_the_cap(connect, step):
    server, caller = connect("chat", *[step] * 9, model="gpt-5.5", max_cost_usd=0.005)
    caller.call(stream=True)
    caller.call(stream=True)
    assert len(server.requests) == 2 and "cap" in caller.session.over_budget


def test_an_overflow_at_the_start_of_a_stream_reaches_the_harness(connect):
    ending = 'data: {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}\n\n'
    _, caller = connect("responses", Cut(ending, has_output=False))
    status, reply = caller.call(stream=True)
    assert status == 200 and reply.endswith(ending) and caller.session.last_rejection.cause == "overflow"


def test_a_stream_is_held_back_only_for_a_while(connect, monkeypatch):
    monkeypatch.setattr(provider_request, "HOLD_SEC", 0.05)
    held = Held("ls")
    _, caller = connect("messages", Error(500), held)
    with caller.send(stream=True) as response:
        first = response.read1()
        assert len(caller.session.ledger.calls) == 1
        held.release.set()
        assert (first + response.read()).decode() == caller.ledger()[-1]["response"]


@pytest.mark.parametrize("step", [Cut(), Error(200, {"choices": [{"finish_reason": "insufficient_system_resource"}]})])
def test_a_whole_reply_that_is_cut_is_asked_for_again(connect, step):
    _, caller = connect("chat", step)
    assert caller.call()[0] == 200 and [call["outcome"] for call in caller.ledger()] == ["failed", "ok"]


def test_a_reply_with_no_output_and_no_finish_reason_is_asked_for_again(connect):
    _, caller = connect("chat", Error(200, {"choices": [{"message": {"role": "assistant", "content": None}}]}))
    assert caller.call()[0] == 200 and [call["cause"] for call in caller.ledger()] == ["outage", None]
    for content, is_whole in (("", False), ("Done.", True)):
        stream = f"data: {json.dumps({'choices': [{'delta': {'content': content}}]})}\n\ndata: [DONE]\n\n"
        assert read_reply("chat", stream.encode(), streamed=True).is_whole == is_whole


def test_a_request_that_the_harness_gave_up_on_is_not_sent(connect):
    server, caller = connect("gemini", Error(429, headers={"retry-after": "1"}))
    send_and_hang_up(caller, when=lambda: server.requests)
    assert caller.call({"attempt": 2})[0] == 200
    assert [call["request"].get("attempt") for call in caller.ledger()] == [None, 2]


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_the_harness_did_not_wait_for_goes_to_its_retry(connect, stream):
    server, caller = connect("gemini")
    is_ready = threading.Event()
    server.fails = lambda _: not is_ready.wait(30)
    send_and_hang_up(caller, when=lambda: server.requests, stream=stream)
    caller.call(path="/v1beta/unknown")  # Once this is answered, the gateway has seen the hang-up.
    with caller.start(stream=stream) as retry:
        is_ready.set()
        reply = retry.getresponse().read().decode()
    assert "Done." in reply and len(server.requests) == 1
    assert caller.call(stream=stream)[0] == 200 and len(server.requests) == 2
