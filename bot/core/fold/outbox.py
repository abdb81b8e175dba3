"""Events about what the bot posts."""

from typing import assert_never

from bot.core import events as e
from bot.core.state import MAIN, Outgoing, Thread


def apply_to_outbox(thread: Thread, event: e.OutboxEvent, at: float) -> None:
    match event:
        case e.PostQueued():
            _queue(thread, event, at)
        case e.PageSent():
            _page_sent(thread, event)
        case e.PostDropped():
            del thread.outbox[event.key]
        case e.PostRewritten():
            _rewrite(thread, event)
        case e.PostsWithheld():
            _withhold(thread, event)
        case e.PostsReleased():
            thread.outbox |= thread.withheld
            thread.withheld = {}
        case e.PromptShown():
            if event.id in thread.prompts:
                thread.prompts[event.id].shown = event
        case e.CardPosted():
            run = thread.cards[event.run]
            run.card_id = event.message_id
            run.cards_posted += 1
            run.below_card = 0
            run.has_posted = True
        case e.CardClosed():
            del thread.cards[event.run]
        case _:
            assert_never(event)


def _queue(thread: Thread, queued: e.PostQueued, at: float) -> None:
    thread.posts_queued += 1
    thread.outbox[queued.key] = Outgoing(queued.post, at, original=queued.post)
    if queued.post.kind == "answer":
        thread.contexts[MAIN].answer = None
        thread.live_run.answer = queued.post.text


def _rewrite(thread: Thread, rewritten: e.PostRewritten) -> None:
    outgoing = thread.outbox[rewritten.key]
    outgoing.post = rewritten.post
    outgoing.form = rewritten.form
    outgoing.rewrites += 1
    outgoing.pages_sent = 0
    for key in rewritten.ids:
        del thread.outbox[key]
    if prompt := thread.prompts.get(rewritten.key):
        prompt.post = rewritten.post


def _withhold(thread: Thread, withheld: e.PostsWithheld) -> None:
    first_key, first = next(iter(thread.outbox.items()))
    if first_key in withheld.ids and first.doubtful_since is None:
        first.doubtful_since = thread.posted_at
    for key in withheld.ids:
        thread.withheld[key] = thread.outbox.pop(key)


def _page_sent(thread: Thread, page: e.PageSent) -> None:
    queue = thread.withheld if page.key in thread.withheld else thread.outbox
    queue[page.key].pages_sent += 1
    queue[page.key].doubtful_since = None
    thread.posted_at = page.at
    if thread.run:
        thread.run.below_card += 1
        thread.run.has_posted = True
    if page.last:
        del queue[page.key]
    if prompt := thread.prompts.get(page.key):
        prompt.pages.append(page.message_id)
        if page.last:
            prompt.message_id = page.message_id
            prompt.posted_at = page.at
