"""Only inference on the run's model, with the trial's own key, gets through."""

import pytest

FUNCTION = {"name": "f", "input_schema": {}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def user_message(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("messages", {"tools": [FUNCTION, SEARCH]}),
        ("messages", {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
        ("messages", {"tools": [{"type": "invented_next_year", "name": "x"}]}),
        ("messages", {"mcp_servers": [{"type": "url", "url": "https://example.invalid"}]}),
        (
            "messages",
            {"messages": user_message({"type": "document", "source": {"type": "url", "url": "http://a.invalid"}})},
        ),
        ("messages", {"messages": user_message({"type": "tool_result", "content": [{"definition": SEARCH}]})}),
        ("messages", {"model": "another"}),
        ("responses", {"tools": [{"type": "web_search"}]}),
        ("responses", {"tools": [{"type": "mcp", "server_url": "https://example.invalid"}]}),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        ("responses", {"input": [{"type": "additional_tools", "tools": [{"type": "code_interpreter"}]}]}),
        ("responses", {"tools": [{"type": "namespace", "name": "n", "tools": [{"type": "web_search_preview"}]}]}),
        ("responses", {"input": user_message({"type": "input_file", "file_url": "https://example.invalid/fix.patch"})}),
        ("responses", {"prompt": {"id": "stored-with-tools"}}),
        ("chat", {"web_search_options": {}}),
        ("chat", {"plugins": [{"id": "web"}]}),
        ("chat", {"model": "scripted:online"}),
        ("chat", {"models": ["another"]}),
        ("chat", {"api_base": "http://example.invalid"}),
        ("chat", {"messages": user_message({"type": "image_url", "image_url": {"url": "HTTPS://example.invalid"}})}),
        ("gemini", {"tools": [{"functionDeclarations": [], "googleSearch": {}}]}),
        ("gemini", {"tools": {"url_context": {}}}),
        ("gemini", {"tools": [{"codeExecution": {}}]}),
        ("gemini", {"generateContentRequest": {"tools": [{"googleMaps": {}}]}}),
        ("gemini", {"contents": [{"parts": [{"fileData": {"fileUri": "https://example.invalid"}}]}]}),
    ],
)
def test_a_way_round_the_seal_is_stopped_and_recorded_on_any_request(connect, protocol, body):
    server, caller = connect(protocol)
    assert [caller.call(each)[0] for each in ({}, body, {})] == [200, 400, 200]
    refused = caller.ledger()[1]
    assert len(server.requests) == 2 and refused["outcome"] == "refused"
    assert body.items() <= refused["request"].items()


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("messages", {"tools": [{"name": "web_search", "input_schema": {"properties": {"type": "web_search"}}}]}),
        (
            "messages",
            {"messages": user_message({"type": "tool_use", "input": {"url": "http://localhost", "model": "x"}})},
        ),
        ("messages", {"messages": user_message({"type": "text", "text": '{"tools": [{"type": "web_search"}]}'})}),
        ("responses", {"tools": [{"type": "function", "name": "f", "parameters": {"plugins": ["a"]}}]}),
        ("chat", {"messages": user_message({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}})}),
        ("gemini", {"contents": [{"parts": [{"functionCall": {"name": "f", "args": {"googleSearch": {}}}}]}]}),
    ],
)
def test_the_agents_own_words_and_tools_may_say_anything(connect, protocol, body):
    assert connect(protocol)[1].call(body)[0] == 200


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/v1/models"),
        ("GET", "/v1/chat/completions"),
        ("POST", "/v1/files"),
        ("POST", "/v1/messages/batches"),
        ("POST", "/v1/chat/completions/../../files"),
        ("POST", "/v1/messages"),
    ],
)
def test_only_the_providers_inference_paths_pass(connect, method, path):
    server, caller = connect("chat")
    assert (caller.call(method=method, path=path)[0], server.requests) == (404, [])
    assert caller.ledger()[0]["outcome"] == "refused"


def test_another_model_in_the_path_is_refused(connect):
    server, caller = connect("gemini")
    assert (caller.call(path="/v1beta/models/another:generateContent")[0], server.requests) == (400, [])


def test_what_is_sent_is_what_was_checked(connect):
    server, caller = connect("chat")
    assert caller.call(b'{"model": "another", "model": "scripted"}')[0] == 200
    assert server.requests[0]["headers"]["content-length"] == str(len('{"model":"scripted"}'))
    assert [caller.call(each)[0] for each in (b"[]", b"{", b"[" * 100_000, b"\xff")] == [400] * 4


def test_a_trial_cannot_use_anothers_key_and_its_own_dies_with_it(connect):
    server, first, second = connect("chat", trials=2)
    assert first.call(key=second.session.key)[0] == 401
    assert [each["outcome"] for each in first.ledger()] == ["refused"]
    assert second.call(key=first.session.key)[0] == 401
    with pytest.raises(ConnectionError):
        first.call()
    assert server.requests == [] and second.call()[0] == 200
