"""Prompt caches, by their providers' documented rules. A token is four characters."""

import hashlib
import json

from tests.fakes.model_wires import Used, need


class PromptCache:
    def __init__(self):
        self.now = 0  # seconds; a test moves it
        self.bills = []
        self._entries = {}  # a prefix's digest: (when it expires, its lifetime)

    def bill(self, blocks, lifetimes, look_back):
        """`lifetimes` has the seconds for each position at which an entry is written."""
        digest, digests, totals = hashlib.sha256(), [], []
        for block in blocks:
            text = json.dumps(block, sort_keys=True)
            digest.update(text.encode())
            digests.append(digest.digest())
            totals.append((totals[-1] if totals else 0) + len(text) // 4)
        looked_at = {at for mark in lifetimes for at in range(max(0, mark - look_back), mark + 1)}
        hits = [at for at in looked_at if self._entries.get(digests[at], (-1,))[0] > self.now]
        cached = totals[max(hits)] if hits else 0
        renewed = {at: self._entries[digests[at]][1] for at in hits}
        kept = {at: seconds for at, seconds in lifetimes.items() if totals[at] >= 1_024}
        for at, seconds in (renewed | kept).items():
            self._entries[digests[at]] = self.now + seconds, seconds
        written = max((totals[at] - cached for at in kept), default=0)
        self.bills.append(Used(totals[-1], 0, cached, max(written, 0)))
        return self.bills[-1]

    def by_marks(self, blocks):
        """Claude: up to four marks, each of which looks back 20 blocks and lasts five minutes or an hour."""
        marks = {at: block["cache_control"] for at, block in enumerate(blocks) if "cache_control" in block}
        need(len(marks) <= 4, "A maximum of 4 blocks with cache_control may be provided")
        lifetimes = {at: 3_600 if mark.get("ttl") == "1h" else 300 for at, mark in marks.items()}
        bare = [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]
        return self.bill(bare, lifetimes, look_back=20)

    def by_itself(self, blocks):
        """OpenAI's current models: the request's end is written for 30 minutes, and any earlier end is found."""
        return self.bill(blocks, {len(blocks) - 1: 1_800}, look_back=len(blocks))
