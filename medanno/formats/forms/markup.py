"""The words of a label that holds HTML."""

import html
import re

INLINE_TAGS = {"a", "b", "big", "em", "font", "i", "mark", "small", "span", "strong", "sub", "sup", "u"}
OTHER_TAGS = (
    "abbr|address|article|audio|blockquote|body|br|button|caption|center|cite|code|col|colgroup|dd|del|details|div|dl|dt"
    "|fieldset|figcaption|figure|footer|h[1-6]|head|header|hr|html|iframe|img|input|ins|label|legend|li|link|meta|nobr|ol"
    "|p|pre|q|s|section|source|strike|summary|table|tbody|td|tfoot|th|thead|tr|tt|ul|video|wbr"
)
# Not an HTML parser: to one, "Hb <LLN and CRP >ULN" holds a tag. Here, a tag has a known name, or sets an attribute.
TAG = re.compile(
    rf"</?(?=([a-z][a-z0-9:]*))(?:(?:{'|'.join(sorted(INLINE_TAGS))}|{OTHER_TAGS}|\w+:\w+)"
    r"(?:\s+(?:checked|controls|disabled|hidden|noshade|nowrap|open))*\s*/?"
    r"""|\1\s[^<>]*?(?:[a-z]=[^\s<>]|[a-z]\s*=\s*["'])[^<>]*)>""",
    re.IGNORECASE,
)
UNSHOWN = re.compile(r"<!--.*?-->|<(style|script)\b.*?</\1\s*>", re.IGNORECASE | re.DOTALL)


def without_html(label: str) -> str:
    text = TAG.sub(lambda tag: "" if tag[1].lower() in INLINE_TAGS else " ", UNSHOWN.sub(" ", label))
    return html.unescape(text)
