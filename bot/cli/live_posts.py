"""What `steerbot doctor --live` posts: each kind of message that a run can, with the text that is hardest on it."""

from collections.abc import Sequence

from bot.chat.adapter import Adapter
from bot.chat.pages import paginate
from bot.chat.platform import Check
from bot.core.posts import Block, Button, Post, notice, plain

OPENING = notice("Checking steerbot. This thread tries everything that the bot does, and calls no model.")
CARD = Post("card", (plain("⏳ Checking"),), (Button("Stop", "check|card", "danger"),))
EDITED_CARD = Post("card", (plain("✅ This card was edited, and its button removed."),))
PROMPT = Post(
    "approval",
    (plain("Press the button, and react ✅ to this message. Nothing will run."), Block("verbatim", "a < b && c > d")),
)
CLOSED_PROMPT = (plain("This prompt is closed."),)
WHISPER = "This is how a private reply looks."

_MARKDOWN = """\
## Formatting
**Bold**, `<!DOCTYPE html>`, a [link](https://example.com) with no preview, and @here, which pings nobody.

```html
<p>Code &amp; more</p>
```

| Table | Column |
|---|---|
| one | two |"""
_ROW = "| row | value |\n"


def samples(adapter: Adapter) -> dict[str, Post]:
    """Each is the first page of its kind, cut as a run's would be."""
    texts = {
        "Post Markdown": _MARKDOWN,
        "Post the longest message": "This message is as long as one can be. " * (adapter.limits.max_size // 30),
        "Post the longest table": f"{_ROW}|---|---|\n{_ROW * 150}",
    }
    answers = {subject: Post("answer", (Block("markdown", text),)) for subject, text in texts.items()}
    return {subject: paginate(post, adapter.limits, adapter.size)[0] for subject, post in answers.items()}


def closing(checks: Sequence[Check]) -> Post:
    failed = [check.subject for check in checks if check.fix]
    return notice(f"These failed: {', '.join(failed)}. The terminal has the fixes." if failed else "Everything works.")
