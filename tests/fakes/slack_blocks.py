"""Works out what Slack would do with a message: reject it, or show it, notify people and fetch links."""

import re
from dataclasses import dataclass, field
from xml.sax.saxutils import unescape

TOKEN = re.compile(r"<(?:@(\w+)|!subteam\^(\w+)|!(channel|here|everyone))(?:\|[^>]*)?>")
BARE_BROADCAST = re.compile(r"(?<![\w/])@(here|channel|everyone)\b")
HEADING = re.compile(r"^#+ ", re.MULTILINE)
TABLE = re.compile(r"^(\|.*)\n\|[-|: ]+\n?((?:\|.*\n?)*)", re.MULTILINE)
CODE_SPAN = re.compile(r"(`[^`\n]*`)")
URL = re.compile(r"https?://|\bwww\.")


class SlackError(Exception):
    """`malformed` marks a request that no correct client sends."""

    def __init__(self, code, malformed=""):
        super().__init__(code)
        self.code, self.malformed = code, malformed


def require(condition, detail, code="invalid_blocks"):
    if not condition:
        raise SlackError(code, detail)


@dataclass
class Shown:
    lines: list = field(default_factory=list)
    buttons: dict = field(default_factory=dict)  # label: element
    pings: list = field(default_factory=list)
    links: bool = False

    def parse(self, text, bare_names):
        """Text in which Slack's own tokens are live."""
        self.pings += [user or group or "everyone" for user, group, _ in TOKEN.findall(text)]
        self.pings += ["everyone"] if bare_names and BARE_BROADCAST.search(text) else []
        self.links |= bool(URL.search(text))
        return unescape(text).replace("\u2060", "")


def show(arguments, names, text_limit):
    text, blocks, shown = arguments.get("text", ""), arguments.get("blocks") or [], Shown()
    require(text or blocks, "neither text nor blocks", "no_text")
    require(len(text) <= text_limit, "text too long", "msg_too_long")
    sources = [block.get("text", "") for block in blocks if block.get("type") == "markdown"]
    require(len(blocks) + sum(len(HEADING.findall(each)) for each in sources) <= 50, "over 50 blocks once translated")
    ids = [block["block_id"] for block in blocks if "block_id" in block]
    require(len(ids) == len(set(ids)) and all(0 < len(each) <= 255 for each in ids), "bad block_id")
    require(sum(map(len, sources)) <= 12_000, "over 12,000 characters of Markdown", "msg_too_long")
    fallback = shown.parse(text, arguments.get("link_names") or arguments.get("parse") != "none")
    for block in blocks:
        kind = block.get("type")
        require(set(block) <= {"type", "block_id", "text" if kind == "markdown" else "elements"}, f"fields of {kind}")
        if kind == "markdown":
            require(block.get("text"), "empty markdown block")
            _check_tables(block["text"])
            shown.parse(block["text"], bare_names=True)
            shown.lines.append(_as_markdown(block["text"]))
        else:
            require(kind in ("rich_text", "actions") and block.get("elements"), f"unknown or empty {kind} block")
            (_rich_text if kind == "rich_text" else _actions)(block["elements"], shown, names)
    require(sum(map(len, [*shown.lines, *shown.buttons])) <= 13_200, "blocks too long", "msg_blocks_too_long")
    shown.lines = shown.lines if blocks else [fallback]
    shown.pings = list(dict.fromkeys(shown.pings))
    return shown


def _as_markdown(text):
    """A code span shows an entity letter for letter."""
    parts = CODE_SPAN.split(text)
    return "".join(part if odd % 2 else unescape(part) for odd, part in enumerate(parts)).replace("\u2060", "")


def _check_tables(text):
    for header, body in TABLE.findall(text):
        require(1 + len(body.splitlines()) <= 100, "a table of over 100 rows")
        require(header.strip().strip("|").count("|") < 20, "a table of over 20 columns")


def _rich_text(parts, shown, names):
    for part in parts:
        require(part.get("type") in ("rich_text_section", "rich_text_preformatted"), "unknown rich text part")
        line = ""
        for element in part["elements"]:
            kind = element.get("type")
            if kind == "text":
                require(element.get("text"), "empty text element")
                line += element["text"]
            elif kind == "link":
                require(URL.match(element.get("url", "")), "link without a URL")
                shown.links = True
                line += element.get("text") or element["url"]
            else:
                who = element.get(f"{kind}_id", "")
                require(re.fullmatch({"user": r"[UW]\w+", "usergroup": r"S\w+"}.get(kind, "(?!)"), who), f"bad {kind}")
                shown.pings.append(who)
                line += "@" + names.get(who, who)
        shown.lines.append(line)


def _actions(elements, shown, _names):
    require(len(elements) <= 25, "over 25 buttons")
    require(len({element.get("action_id") for element in elements}) == len(elements), "repeated action_id")
    for element in elements:
        label = element["text"]
        require(element["type"] == "button" and label["type"] == "plain_text", "not a button")
        require(0 < len(label["text"]) <= 75 and 0 < len(element["value"]) <= 2000, "button label or value length")
        require(len(element["action_id"]) <= 255, "action_id length")
        require(element.get("style", "primary") in ("primary", "danger"), "button style")
        shown.buttons[label["text"]] = element
