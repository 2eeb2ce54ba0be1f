"""A loopback server plays the chat completions API. Its "model" answers in capitals."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from medanno.errors import InputError
from medanno.formats.forms import Question
from medanno.translators import cloud, load_translator
from medanno.translators.chat import MAX_BROKEN, PROMPT, Rewrite, is_loopback

KEY = "made-up-key-1234"
COUGH = '{"translation": "Present?", "term": "Cough"}'


def completion(content, finish_reason="stop"):
    message = {"role": "assistant", "content": content, "refusal": None}
    return 200, {"object": "chat.completion", "choices": [{"message": message, "finish_reason": finish_reason}]}


def error(status, message, code=None, *headers):
    return status, {"error": {"message": message, "type": "invalid_request_error", "code": code}}, *headers


class ChatApi(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body | {"key": self.headers["Authorization"]})
        status, answer, *headers = (self.server.script and self.server.script.pop(0)) or self.answer(body)
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    def answer(self, body):
        if self.path != "/v1/chat/completions" or body["model"] not in ("small:1b", "other"):
            return error(404, f"The model `{body['model']}` does not exist.", "model_not_found")
        if len(body["messages"][1]["content"]) > 4000:
            return error(400, "This model's maximum context length is 1024 tokens.", "context_length_exceeded")
        asked = json.loads(body["messages"][1]["content"])
        term = asked.get("section", asked["question"])
        return completion(json.dumps({"translation": asked["question"].upper(), "term": term.upper()}))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def chat_server(cold_cache, monkeypatch):
    """`script` holds the next answers, with None for an ordinary one."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), ChatApi)
    server.script, server.requests, server.waits = [], [], []
    monkeypatch.setattr(cloud, "sleep", server.waits.append)
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1/")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def ask(*texts, model="small:1b", section=""):
    return load_translator(f"chat:{model}").rewrite([Question("", t, language="de", section=section) for t in texts])


def test_an_answer_is_cached_by_question_section_and_model(chat_server):
    assert ask("Vorhanden?", "Vorhanden?", section="Husten") == [Rewrite("VORHANDEN?", "HUSTEN")] * 2
    assert ask("Vorhanden?", section="Husten") == [Rewrite("VORHANDEN?", "HUSTEN")]
    assert ask("Vorhanden?", section="Fieber") == [Rewrite("VORHANDEN?", "FIEBER")]
    ask("Vorhanden?", section="Fieber", model="other")
    assert [request["model"] for request in chat_server.requests] == ["small:1b", "small:1b", "other"]


def test_it_serves_as_a_plain_translator(chat_server):
    assert load_translator("chat:other").translate(["Fieber", " "], "de") == ["FIEBER", " "]


def test_the_question_is_data_and_the_answer_one_line_of_text(chat_server):
    text = 'Sagen Sie "ja"}\n{"section": "x'
    chat_server.script = [completion(json.dumps({"translation": " Say\n{yes} ", "term": "x" * 5000}))]
    assert ask(text) == [Rewrite("Say {yes}", "x" * 1000)]
    system, user = chat_server.requests[0]["messages"]
    assert system == {"role": "system", "content": PROMPT}
    assert json.loads(user["content"]) == {"question": text, "language": "de"}


def test_a_long_question_is_cut(chat_server):
    assert ask("a" * 9000) == [Rewrite("A" * 1000, "A" * 1000)]


@pytest.mark.parametrize("content", [f"```json\n{COUGH}\n```", f'<think>Is it {{"term": "x"}}?</think>{COUGH}'])
def test_an_answer_is_found_among_other_text(chat_server, content):
    chat_server.script = [completion(content)]
    assert ask("Vorhanden?") == [Rewrite("Present?", "Cough")]


@pytest.mark.parametrize(
    "reply",
    [
        *map(completion, [None, "", "I cannot help.", COUGH[:30], '{"term": "x"}', '{"translation": 1, "term": []}']),
        completion('{"translation": " ", "term": "x"}'),
        completion(COUGH, "length"),
        (200, {"choices": []}),
        (200, "<html>"),
    ],
)
def test_a_broken_reply_costs_one_question_and_is_not_cached(chat_server, reply, capsys):
    chat_server.script = [reply]
    assert ask("a", "b") == [None, Rewrite("B", "B")]
    assert "broken reply to 1 question" in capsys.readouterr().err
    assert ask("a", "b") == [Rewrite("A", "A"), Rewrite("B", "B")]
    assert len(chat_server.requests) == 3


def test_a_model_that_never_answers_ends_the_run(chat_server):
    chat_server.script = [completion("")] * 50
    with pytest.raises(InputError, match="empty or broken replies in a row"):
        ask(*map(str, range(50)))
    assert len(chat_server.requests) == MAX_BROKEN


def test_a_run_with_some_broken_replies_can_be_repeated(chat_server):
    questions = list(map(str, range(2 * MAX_BROKEN)))
    chat_server.script = [None, completion("")] * MAX_BROKEN + [completion("")] * MAX_BROKEN
    assert ask(*questions) == ask(*questions)


def test_a_busy_server_is_asked_again(chat_server):
    chat_server.script = [error(429, "Rate limit reached", "rate_limit_exceeded", ("Retry-After", "40")), (503, "")]
    assert ask("a") == [Rewrite("A", "A")]
    assert len(chat_server.waits) == 2
    assert chat_server.waits[0] == 40


def test_a_used_up_quota_ends_the_run_and_loses_nothing(chat_server):
    chat_server.script = [None, error(429, "You exceeded your current quota", "insufficient_quota")]
    with pytest.raises(InputError, match="quota is used up"):
        ask("a", "b")
    assert ask("a", "b") == [Rewrite("A", "A"), Rewrite("B", "B")]
    assert (len(chat_server.requests), chat_server.waits) == (3, [])


def test_options_that_the_model_refuses_are_left_out(chat_server):
    chat_server.script = [error(400, "Unsupported parameter: 'max_tokens'", "unsupported_parameter")]
    assert ask("a", "b") == [Rewrite("A", "A"), Rewrite("B", "B")]
    assert ["response_format" in request for request in chat_server.requests] == [True, False, False]


def test_the_key_is_optional_and_never_quoted(chat_server, monkeypatch):
    ask("a")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    chat_server.script = [error(401, f"Incorrect API key provided: {KEY}", "invalid_api_key")]
    with pytest.raises(InputError, match="Incorrect API key provided: …"):
        ask("b")
    assert [request["key"] for request in chat_server.requests] == [None, f"Bearer {KEY}"]


def test_what_is_missing_is_named(chat_server, monkeypatch):
    with pytest.raises(InputError, match=r"`typo` does not exist.*--model\.chat_model"):
        ask("a", model="typo")
    with pytest.raises(InputError, match=r"Add --model\.chat_model"):
        load_translator("chat").check()
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(InputError, match="Set OPENAI_BASE_URL"):
        ask("a")


def test_a_local_request_passes_no_proxy_and_follows_no_redirect(chat_server, monkeypatch):
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    own_address = f"http://127.0.0.1:{chat_server.server_port}"
    monkeypatch.setenv("http_proxy", own_address)  # As a proxy it would get the whole URL for a path, and answer 404.
    assert ask("a") == [Rewrite("A", "A")]
    chat_server.script = [(307, "", ("Location", f"{own_address}/v1/chat/completions"))]
    with pytest.raises(InputError, match="answered 307"):
        ask("b")


def test_only_loopback_is_local():
    """These addresses are only parsed."""
    assert all(map(is_loopback, ["http://localhost:11434/v1", "http://127.0.0.2/v1", "https://[::1]:8000"]))
    remote = ["https://llm.example/v1", "http://localhost.example", "http://localhost@llm.example", "http://[", ""]
    assert not any(map(is_loopback, [*remote, "http://192.0.2.1:8000/v1", "http://llm.example\\@localhost/"]))
