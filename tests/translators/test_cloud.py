"""Each vendor is played by a loopback server that enforces its documented limits. It "translates" into capitals."""

import json
import logging
import os
import pickle
import socket
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from pytorch_lightning import Trainer

import medanno
from medanno.datamodules import FormData
from medanno.errors import InputError
from medanno.inputs.services import require_named_services
from medanno.models import Annotator, Combination, StringAnnotator
from medanno.translators import cloud, load_translator

KEY = "made-up-key-1234"
VARIABLES = {
    "deepl": ("DEEPL_AUTH_KEY", "DEEPL_SERVER_URL"),
    "google": ("GOOGLE_TRANSLATE_API_KEY", "GOOGLE_TRANSLATE_URL"),
    "microsoft": ("AZURE_TRANSLATOR_KEY", "AZURE_TRANSLATOR_ENDPOINT"),
}
each_vendor = pytest.mark.parametrize("vendor", VARIABLES)


def error(status, message, code=None):
    return status, {"error": {"code": code or status, "message": message}}


QUOTA = {
    "deepl": (456, {"message": "Quota exceeded"}),
    "google": error(403, "Daily Limit Exceeded"),
    "microsoft": error(403, "The subscription has exceeded its free quota.", 403001),
}


class Vendors(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        url = urlsplit(self.path)
        play = {"/v2/translate": self.deepl, "/language/translate/v2": self.google, "/translate": self.microsoft}
        if self.headers["Host"].endswith(".cognitiveservices.azure.com"):
            play = {"/translator/text/v3.0/translate": self.microsoft}
        scripted = self.server.script.pop(0) if self.server.script else None
        if scripted == "hang up":
            return
        status, answer, *headers = scripted or play[url.path](json.loads(content), dict(parse_qsl(url.query)), content)
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def deepl(self, body, query, content):
        if self.headers["Authorization"] != f"DeepL-Auth-Key {KEY}":
            return 403, {"message": "Forbidden"}
        if len(content) > 128 * 1024:
            return 413, {"message": "Request too large"}
        if len(body["text"]) > 50 or body["target_lang"] != "EN-US":
            return 400, {"message": "Bad request"}
        return 200, {"translations": [{"text": text} for text in self.bill(body["text"], body.get("source_lang"))]}

    def google(self, body, query, content):
        if self.headers["X-Goog-Api-Key"] != KEY:
            return error(400, "API key not valid. Please pass a valid API key.")
        if len(body["q"]) > 128 or len(content) > 100_000 or body["target"] != "en":
            return error(400, "Invalid Value")
        texts = self.bill(body["q"], body.get("source"))
        texts = texts if body.get("format") == "text" else [text.replace("&", "&amp;") for text in texts]
        return 200, {"data": {"translations": [{"translatedText": text} for text in texts]}}

    def microsoft(self, body, query, content):
        if (self.headers["Ocp-Apim-Subscription-Key"], self.headers["Ocp-Apim-Subscription-Region"]) != (KEY, "north"):
            return error(401, "Credentials are missing or invalid.", 401000)
        texts = [element["Text"] for element in body]
        if len(texts) > 1000 or sum(map(len, texts)) > 50_000 or (query["api-version"], query["to"]) != ("3.0", "en"):
            return error(400, "The maximum request size has been exceeded.", 400077)
        return 200, [{"translations": [{"text": text, "to": "en"}]} for text in self.bill(texts, query.get("from"))]

    def bill(self, texts, language):
        self.server.billed.append(texts)
        self.server.language = language
        return [text.upper() for text in texts]

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """`script` holds the next answers, with None for an ordinary one. No other host can be resolved."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Vendors)
    server.script, server.billed, server.waits = [], [], []
    resolve = socket.getaddrinfo

    def only_this_server(host, port, *arguments, **options):
        assert (host, port) == server.server_address
        return resolve(host, port, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_this_server)
    monkeypatch.setattr(cloud, "sleep", server.waits.append)
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    for key_variable, url_variable in VARIABLES.values():
        monkeypatch.setenv(key_variable, KEY)
        monkeypatch.setenv(url_variable, f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("AZURE_TRANSLATOR_REGION", "north")
    monkeypatch.setenv("MEDANNO_CACHE", str(tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@each_vendor
def test_each_text_is_paid_for_once(server, vendor):
    assert load_translator(vendor).translate(["ä & b", "", "c", "ä & b"], "de") == ["Ä & B", "", "C", "Ä & B"]
    assert load_translator(vendor).translate(["d", "c"], "DE") == ["D", "C"]
    assert load_translator(vendor).translate(["age"], "en-GB") == ["age"]
    assert server.billed == [["ä & b", "c"], ["d"]]


def test_vendors_and_languages_do_not_share_translations(server):
    for vendor, language in [("deepl", "de"), ("deepl", "sv"), ("google", "de")]:
        load_translator(vendor).translate(["gift"], language)
    assert len(server.billed) == 3


@pytest.mark.parametrize(("vendor", "most"), [("deepl", 50), ("google", 128), ("microsoft", 1000)])
def test_batches_keep_to_the_limits(server, vendor, most):
    texts = [f"t{number}" for number in range(most + 1)]
    long_texts = [f"{number}" + "痛" * 4000 for number in range(15)]
    assert load_translator(vendor).translate(texts, "zh") == [text.upper() for text in texts]
    assert [len(batch) for batch in server.billed] == [most, 1]
    assert load_translator(vendor).translate(long_texts, "zh") == long_texts


@pytest.mark.parametrize(
    ("vendor", "codes"),
    [
        ("deepl", ["PT", "NB", "ZH", None]),
        ("google", ["pt", "no", "zh-TW", None]),
        ("microsoft", ["pt", "nb", "zh-Hant", None]),
    ],
)
def test_languages_are_spelt_as_the_vendor_wants(server, vendor, codes):
    for language, code in zip(["pt-BR", "no", "zh-TW", None], codes, strict=True):
        load_translator(vendor).translate(["a"], language)
        assert server.language == code


@pytest.mark.parametrize(
    ("vendor", "script"),
    [
        ("deepl", [(429, {}), (529, {}), "hang up"]),
        ("google", [error(403, "User Rate Limit Exceeded"), error(429, "Slow down"), error(500, "Backend Error")]),
        ("microsoft", [error(429, "Limits", 429001), error(408, "Timed out", 408002), error(503, "Down", 503000)]),
    ],
)
def test_passing_faults_are_retried_with_backoff(server, vendor, script):
    server.script += script
    assert load_translator(vendor).translate(["a"], "de") == ["A"]
    assert all(least <= wait < 2 * least for least, wait in zip([1, 2, 4], server.waits, strict=True))


def test_retry_after_is_obeyed(server):
    date = formatdate(time.time() + 100, usegmt=True)
    server.script += [(429, {}, ("Retry-After", value)) for value in ("17", date, "soon", "7200")]
    with pytest.raises(InputError, match="Try again in 7200 s"):
        load_translator("microsoft").translate(["a"], "de")
    assert server.waits == [17, pytest.approx(90, abs=10), pytest.approx(4.5, abs=0.5)]


def test_retries_outlast_a_minute_and_then_end(server):
    server.script += [error(403, "User Rate Limit Exceeded")] * 20
    with pytest.raises(InputError, match=r"answered 403 \(User Rate Limit Exceeded\)"):
        load_translator("google").translate(["a"], "de")
    assert 60 < sum(server.waits) < 200


@each_vendor
def test_a_quota_error_loses_nothing(server, vendor):
    texts = [f"t{number}" for number in range(1001 if vendor == "microsoft" else 130)]
    server.script += [None, QUOTA[vendor]]
    with pytest.raises(InputError, match="quota is used up"):
        load_translator(vendor).translate(texts, "de")
    assert load_translator(vendor).translate(texts, "de") == [text.upper() for text in texts]
    assert [text for batch in server.billed for text in batch] == texts
    assert not server.waits


@each_vendor
def test_refusals_are_not_retried(server, vendor, monkeypatch):
    with pytest.raises(InputError, match="thousands of words"):
        load_translator(vendor).translate(["a" * 140_000], "de")
    monkeypatch.setenv(VARIABLES[vendor][0], "another-key")
    with pytest.raises(InputError, match=f"Check the key in {VARIABLES[vendor][0]}"):
        load_translator(vendor).translate(["a"], "de")
    assert not server.waits


@pytest.mark.parametrize("answer", ["<html>Log in</html>", {"translations": []}, {"translations": [{"text": None}]}])
def test_a_wrong_answer_is_not_cached(server, answer):
    server.script += [(200, answer)]
    with pytest.raises(InputError, match="did not answer with a translation"):
        load_translator("deepl").translate(["a"], "de")
    assert load_translator("deepl").translate(["a"], "de") == ["A"]


@each_vendor
def test_a_key_is_needed_only_for_new_texts(vendor, monkeypatch):
    load_translator(vendor).translate(["a"], "de")
    monkeypatch.delenv(VARIABLES[vendor][0])
    translator = load_translator(vendor)
    assert translator.translate(["a"], "de") == ["A"]
    for action in (translator.check, lambda: translator.translate(["b"], "de")):
        with pytest.raises(InputError, match=f"needs a key. Set the environment variable {VARIABLES[vendor][0]}"):
            action()


@each_vendor
def test_the_key_is_kept_nowhere(server, vendor, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    translator = load_translator(vendor)
    server.script += [error(503, f"Busy for {KEY}"), None, error(401, f"{'x' * 190}{KEY}")]
    translator.translate(["a"], "de")
    with pytest.raises(InputError) as refused:
        translator.translate(["b"], "de")
    monkeypatch.setenv(VARIABLES[vendor][0], f"{KEY}\nx")
    with pytest.raises(InputError, match="Copy the key again") as malformed:
        translator.translate(["b"], "de")
    errors = [traceback.format_exception(caught.value) for caught in (refused, malformed)]
    files = [(path, path.read_bytes()) for path in tmp_path.rglob("*") if path.is_file()]
    assert KEY[:8] not in str([errors, files, caplog.text, translator, pickle.dumps(translator)])


def test_workers_that_start_together_pay_once(server):
    texts = [f"t{number}" for number in range(60)]
    with ThreadPoolExecutor(3) as pool:  # Each opens the lock file itself, as a process does.
        results = list(pool.map(lambda _: load_translator("deepl").translate(texts, "de"), range(3)))
    assert results == [[text.upper() for text in texts]] * 3
    assert sum(map(len, server.billed)) == 60


def test_a_damaged_cache_file_is_translated_again(tmp_path):
    load_translator("deepl").translate(["a"], "de")
    next(tmp_path.rglob("*.json")).write_text("{")
    assert load_translator("deepl").translate(["a"], "de") == ["A"]


@pytest.mark.parametrize("path", ["", "/", "/translator/text/v3.0/"])
def test_azures_custom_endpoints(server, monkeypatch, path):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{server.server_port}")  # So the request goes to this server.
    monkeypatch.setenv("AZURE_TRANSLATOR_ENDPOINT", f"http://made-up.cognitiveservices.azure.com{path}")
    assert load_translator("microsoft").translate(["a"], "de") == ["A"]


def test_a_wrong_address_is_named_and_not_retried(server, monkeypatch):
    server.script += [(404, {}), (307, {}, ("Location", "/v2/translate"))]
    for url in (os.environ["DEEPL_SERVER_URL"], os.environ["DEEPL_SERVER_URL"], "no url"):
        monkeypatch.setenv("DEEPL_SERVER_URL", url)
        with pytest.raises(InputError, match="Check DEEPL_SERVER_URL"):
            load_translator("deepl").translate(["a"], "de")
    assert not server.waits


def test_a_netrc_file_does_not_replace_the_key(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert load_translator("deepl").translate(["a"], "de") == ["A"]


def test_a_free_deepl_key_picks_the_free_host(monkeypatch):
    monkeypatch.delenv("DEEPL_SERVER_URL")  # Only the address is looked at; nothing is sent.
    assert load_translator("deepl").url == "https://api.deepl.com"
    monkeypatch.setenv("DEEPL_AUTH_KEY", f"{KEY}:fx")
    assert load_translator("deepl").url == "https://api-free.deepl.com"


@pytest.fixture
def private_form(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "terms.csv": "concept_id,name\nC1,FIEBER\n",
        "public.csv": "question_id,text,language\nq1,Fieber,de\n",
        "gold.csv": "question_id,concept_id\nq1,C1\n",
        "private.csv": "question_id,text,language\nq1,Dosis im Arm B,de\n",
        "pair.yaml": "system: forms/combination\nmembers:\n"
        + "".join(f"- {{base: forms/annomap, model: {{translator: {name}}}}}\n" for name in ("deepl", "google")),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)


@pytest.mark.parametrize(
    ("recipe", "names", "too_few"),
    [
        ("forms/annomap --model.translator deepl", "deepl", ""),
        ("pair.yaml", ["deepl", "google"], "--model.translator deepl"),
    ],
)
def test_a_checkpoint_sends_nothing_to_a_service_that_is_not_named(cli, server, private_form, recipe, names, too_few):
    cli(
        f"evaluate --config {recipe} --data.terminology terms.csv --data.questions public.csv --data.gold gold.csv --out ev"
    )
    server.billed.clear()
    line, data = "predict --ckpt ev/model.ckpt private.csv --out out.csv", {"language": "de"}
    assert "add --model.translator" in cli(f"{line} {too_few}", code=2).err
    module = Annotator.load_from_checkpoint("ev/model.ckpt")
    form = FormData(terminology="terms.csv", questions="private.csv")
    fresh = type(module)(**({"members": [StringAnnotator(), StringAnnotator()]} if too_few else {}))
    trainer = Trainer(logger=False, enable_progress_bar=False, accelerator="cpu")
    for attempt in (
        lambda: medanno.load("ev", data=data).predict("Dosis im Arm B"),
        lambda: medanno.load("ev", data=data).search("Dosis im Arm B"),
        lambda: trainer.predict(module, form),
        lambda: trainer.predict(fresh, form, ckpt_path="ev/model.ckpt"),
        lambda: trainer.predict(Combination(members=["ev/model.ckpt", StringAnnotator()]), form),
    ):
        with pytest.raises(InputError, match="would send the questions to deepl"):
            attempt()
    assert not server.billed
    cli(line, "--model.translator", json.dumps(names).strip('"'))
    assert server.billed == [["Dosis im Arm B"]] * (2 if too_few else 1)
    assert medanno.load("ev", model={"translator": names}, data=data).predict("Fieber")[0].concepts == ["C1"]
    assert trainer.predict(Annotator.load_from_checkpoint("ev/model.ckpt", translator=names), form)


@pytest.mark.parametrize(
    ("address", "is_refused"), [("http://127.0.0.1:1/v1", False), ("https://chat.invalid/v1", True)]
)
def test_a_stored_chat_model_needs_naming_only_on_another_machine(monkeypatch, address, is_refused):
    monkeypatch.setenv("OPENAI_BASE_URL", address)
    (system := StringAnnotator(translator="chat:model")).load_encoders()
    system.services = set()  # As from a checkpoint.
    with pytest.raises(InputError, match="translator chat") if is_refused else nullcontext():
        require_named_services(system)
