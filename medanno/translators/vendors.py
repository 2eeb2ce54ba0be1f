"""DeepL v2, Google Cloud Translation v2 and Microsoft Translator v3."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from medanno.formats.languages import base_language
from medanno.translators.cloud import Fault, Request, Vendor

ENVELOPE_BYTES = 200  # Room for the JSON around the texts.
# A resource's own address serves all of Azure's AI services, each below a path of its own.
AZURE_RESOURCE = re.compile(r"(?i)https?://[^/]+\.(cognitiveservices|services\.ai)\.azure\.\w+(:\d+)?")
TRADITIONAL_CHINESE = ("zh-hant", "zh-tw", "zh-hk", "zh-mo")


class DeepL(Vendor):
    key_variable, url_variable = "DEEPL_AUTH_KEY", "DEEPL_SERVER_URL"
    max_texts, max_size = 50, 128 * 1024 - ENVELOPE_BYTES

    def _vendor_url(self) -> str:
        return "https://api-free.deepl.com" if self._key().endswith(":fx") else "https://api.deepl.com"

    def _request(self, texts: Sequence[str], language: str) -> Request:
        code = base_language(language)
        source = {"source_lang": {"no": "nb"}.get(code, code).upper()} if code else {}
        body = {"text": texts, "target_lang": "EN-US", **source}
        return Request("/v2/translate", {}, {"Authorization": f"DeepL-Auth-Key {self._key()}"}, body)

    def _parse(self, answer: Any) -> list[str]:
        return [translation["text"] for translation in answer["translations"]]

    def _fault(self, status: int, answer: str) -> Fault:
        if status == 429 or status >= 500:
            return "busy"
        return "quota" if status == 456 else "key" if status in (401, 403) else "request"

    def _size(self, text: str) -> int:
        return _json_bytes(text)


class Google(Vendor):
    key_variable, url_variable = "GOOGLE_TRANSLATE_API_KEY", "GOOGLE_TRANSLATE_URL"
    max_texts, max_size = 128, 100_000 - ENVELOPE_BYTES

    def _vendor_url(self) -> str:
        return "https://translation.googleapis.com"

    def _request(self, texts: Sequence[str], language: str) -> Request:
        code = "zh-TW" if language.startswith(TRADITIONAL_CHINESE) else base_language(language)
        source = {"source": {"nb": "no", "zh": "zh-CN"}.get(code, code)} if code else {}
        body = {"q": texts, "target": "en", "format": "text", **source}  # The default format is HTML.
        # As a header, not as `?key=`: URLs reach logs.
        return Request("/language/translate/v2", {}, {"X-Goog-Api-Key": self._key()}, body)

    def _parse(self, answer: Any) -> list[str]:
        return [translation["translatedText"] for translation in answer["data"]["translations"]]

    def _fault(self, status: int, answer: str) -> Fault:
        """403 stands for three things, and a wrong key gets 400."""
        if re.search("(?i)daily ?limit", answer):
            return "quota"
        if status == 429 or status >= 500 or (status == 403 and re.search("(?i)rate[ _]?limit", answer)):
            return "busy"
        return "key" if status in (401, 403) or "API key" in answer else "request"

    def _size(self, text: str) -> int:
        return _json_bytes(text)


class Microsoft(Vendor):
    key_variable, url_variable = "AZURE_TRANSLATOR_KEY", "AZURE_TRANSLATOR_ENDPOINT"
    # A request may hold 50,000 characters, but the free tier answers 429 to more than about 33,000 in a minute.
    max_texts, max_size = 1000, 30_000

    def _vendor_url(self) -> str:
        return "https://api.cognitive.microsofttranslator.com"

    def _request(self, texts: Sequence[str], language: str) -> Request:
        code = "zh-Hant" if language.startswith(TRADITIONAL_CHINESE) else base_language(language)
        code = {"no": "nb", "zh": "zh-Hans", "sr": ""}.get(code, code)  # Serbian has two scripts: let it detect.
        headers = {"Ocp-Apim-Subscription-Key": self._key()}
        if region := os.environ.get("AZURE_TRANSLATOR_REGION", "").strip():
            headers["Ocp-Apim-Subscription-Region"] = region
        query = {"api-version": "3.0", "to": "en", **({"from": code} if code else {})}
        service = "/translator/text/v3.0" if AZURE_RESOURCE.fullmatch(self.url) else ""
        return Request(f"{service}/translate", query, headers, [{"Text": text} for text in texts])

    def _parse(self, answer: Any) -> list[str]:
        return [result["translations"][0]["text"] for result in answer]

    def _fault(self, status: int, answer: str) -> Fault:
        if status in (408, 429) or status >= 500:
            return "busy"
        return "quota" if "403001" in answer else "key" if status in (401, 403) else "request"

    def _size(self, text: str) -> int:
        return len(text.encode("utf-16-le")) // 2

    def _remedy(self, fault: Fault) -> str:
        return super()._remedy(fault) + (
            " A regional key also needs AZURE_TRANSLATOR_REGION." if fault == "key" else ""
        )


def _json_bytes(text: str) -> int:
    """At most: as if every letter beyond ASCII were escaped."""
    return len(json.dumps(text)) + len(", ")
