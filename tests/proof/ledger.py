"""What is on the disk, read back from SQLite the instant that it is committed. It is what "stored" means."""

from bot.core import events as e
from bot.core.fold import apply
from bot.core.state import Thread
from bot.store import codec
from tests.proof.chat import THREAD

_NEW_ROWS = """SELECT seq, at, run, kind, coalesce(whole_events.event, journal.event)
               FROM journal LEFT JOIN whole_events USING (seq) WHERE seq > ? AND thread = ? ORDER BY seq"""


class Ledger:
    def __init__(self, world):
        self._world, self._seq = world, 0
        self.thread = Thread(THREAD)  # the journal, replayed
        self.events = []
        self.fates = {}  # by message
        self.told = set()  # messages that joined a history
        self.known = set()  # messages and posts that a reaction can be traced from

    @property
    def run(self):
        return self.thread.run.id if self.thread.run else None

    def of_kind(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def read(self, db):
        rows = db.execute(_NEW_ROWS, (self._seq, THREAD.key)).fetchall()
        self._seq = rows[-1][0] if rows else self._seq
        records = [e.Record(at, run, codec.decode(kind, text)) for _, at, run, kind, text in rows]
        together = [record.event for record in records]
        for record in records:
            event = record.event
            self._world.note("  stored", event)
            self._world.promises.stored(event, together)
            self._world.controls.stored(event)
            apply(self.thread, event, record.at)
            self.events.append(event)
            match event:
                case e.MessageReceived():
                    self.fates[event.id] = event.fate
                    self.known.add(event.source)
                case e.PageSent() | e.CardPosted():
                    self.known.add(event.message_id)
                case e.Told():
                    self.told.update(event.ids)
