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
        case e.PromptShown():
            if event.id in thread.prompts:
                thread.prompts[event.id].shown = event
        case e.CardPosted():
            run = thread.cards[event.run]
            run.card_id = event.message_id
            run.cards_posted += 1
            run.below_card = 0
        case e.CardClosed():
            del thread.cards[event.run]
        case _:
            assert_never(event)


def _queue(thread: Thread, queued: e.PostQueued, at: float) -> None:
    thread.posts_queued += 1
    thread.outbox[queued.key] = Outgoing(queued.post, at)
    if queued.post.kind == "answer":
        thread.contexts[MAIN].answer = None
        thread.live_run.answer = queued.post.text


def _page_sent(thread: Thread, page: e.PageSent) -> None:
    thread.outbox[page.key].pages_sent += 1
    thread.posted_at = page.at
    if thread.run:
        thread.run.below_card += 1
    if page.last:
        del thread.outbox[page.key]
    if prompt := thread.prompts.get(page.key):
        prompt.pages.append(page.message_id)
        if page.last:
            prompt.message_id = page.message_id
            prompt.posted_at = page.at
