"""Each check catches a planted fault, and lets pass what the promises allow."""

import pytest

from turnout.testing import client_pauses
from turnout.testing.history import Ack, CursorSeen, History, Message, MessageId, Receive, Scan, Send
from turnout.testing.history_checker import AnomalyKind, find_anomalies


class Story:
    """Writes a history in which each step takes a second. Message n is sent as entry n unless told otherwise."""

    def __init__(self, kind="Exclusive", sent=0, **rules):
        self.history = History({"sub": kind}, drained=True, **rules)
        self.now = 0
        for number in range(sent):
            self.send(number)

    def tick(self):
        self.now += 1
        return self.now

    def send(self, number, entry=None, *, outcome="ok", key="k", producer=0, partition=0):
        id = MessageId(partition, 7, number if entry is None else entry) if outcome == "ok" else None
        self.history.add(Send(Message(producer, number), key, self.tick(), self.tick(), outcome, id))
        return self

    def receive(self, *numbers, entry=None, producer=0, partition=0, consumer=0, intact=True, ack_receipt=False):
        for number in numbers:
            id = MessageId(partition, 7, number if entry is None else entry)
            self.history.add(Receive("sub", consumer, Message(producer, number), id, self.tick(), intact))
            self.history.add(Ack("sub", id, self.tick(), ack_receipt))
        return self

    def cursor(self, entry, ledger=7, saved=False):
        self.history.add(CursorSeen("sub", MessageId(0, ledger, entry), self.tick(), self.tick(), saved))
        return self

    def scan(self, *stored):
        pairs = [each if isinstance(each, tuple) else (each, each) for each in stored]
        self.history.add(Scan(self.tick(), [(Message(0, n), MessageId(0, 7, entry), True) for n, entry in pairs]))
        return self

    def kinds(self):
        return {anomaly.kind for anomaly in find_anomalies(self.history)}


def resent(**rules):
    """Message 1 is stored twice, and its receipt names the second."""
    return Story(sent=1, **rules).send(1, entry=2).receive(0, 1).receive(1, entry=2).scan(0, 1, (1, 2))


def two_keys(kind):
    return Story(kind).send(0, key="a").send(1, key="b").send(2, key="a")


def redelivered_after_cursor(saved=False, **rules):
    return Story(sent=2, **rules).receive(0, 1).cursor(1, saved=saved).send(2).receive(2, 1).cursor(2)


FAULTS = {
    "a subscription misses a message": (Story(sent=3).receive(0, 2), {AnomalyKind.LOST}),
    "a crash excuses no loss": (Story(sent=2, crashes=True).receive(0), {AnomalyKind.LOST}),
    "the log loses a consumed message": (Story(sent=2).receive(0, 1).scan(0), {AnomalyKind.LOST}),
    "the log loses one that was delivered with no receipt": (
        Story().send(0, outcome="unknown").receive(0).scan(),
        {AnomalyKind.LOST},
    ),
    "the log loses one that a scan saw": (Story().send(0, outcome="unknown").scan(0).scan(), {AnomalyKind.LOST}),
    "a planned move stores a resend": (resent(), {AnomalyKind.DUPLICATE}),
    "deduplication stores a resend": (resent(crashes=True, deduplication=True), {AnomalyKind.DUPLICATE}),
    **{
        f"{kind} swaps two keys": (two_keys(kind).receive(1, 0, 2), {AnomalyKind.REORDERED, AnomalyKind.FALLING_ID})
        for kind in ("Exclusive", "Failover", "Reader")
    },
    "Key_Shared swaps within a key": (two_keys("Key_Shared").receive(2, 1, 0), {AnomalyKind.REORDERED}),
    "the log stores two sends swapped": (
        Story().send(0, entry=1).send(1, entry=0).receive(1, entry=0).receive(0, entry=1),
        {AnomalyKind.REORDERED, AnomalyKind.FALLING_ID},
    ),
    "a delivery's id is not the receipt's": (Story(sent=1).receive(0, entry=5), {AnomalyKind.CHANGED_ID}),
    "a copy renumbers": (Story(sent=1, crashes=True).receive(0).scan((0, 5)), {AnomalyKind.CHANGED_ID}),
    "an id is given out twice": (
        Story("Shared", sent=1).send(1, entry=0).receive(0, 1, entry=0),
        {AnomalyKind.CHANGED_ID},
    ),
    "another producer gets a lower id later": (
        Story("Shared").send(0, entry=5).send(0, producer=1).receive(0, entry=5).receive(0, producer=1),
        {AnomalyKind.FALLING_ID},
    ),
    "a scan meets an entry twice": (Story(sent=1).receive(0).scan(0, 0), {AnomalyKind.FALLING_ID}),
    "a move forgets an ack": (redelivered_after_cursor(), {AnomalyKind.FORGOTTEN_ACK}),
    "a crash forgets a saved ack": (redelivered_after_cursor(saved=True, crashes=True), {AnomalyKind.FORGOTTEN_ACK}),
    "a crash forgets an ack with a receipt": (
        Story(sent=1, crashes=True).receive(0, ack_receipt=True).send(1).receive(1, 0),
        {AnomalyKind.FORGOTTEN_ACK},
    ),
    "a cursor falls back": (Story(sent=2).receive(0, 1).cursor(1).cursor(0), {AnomalyKind.FORGOTTEN_ACK}),
    "a saved cursor falls back in a crash": (
        Story(sent=2, crashes=True).receive(0, 1).cursor(1, saved=True).cursor(0),
        {AnomalyKind.FORGOTTEN_ACK},
    ),
    "acks have no effect": (Story(sent=2).receive(0, 1).cursor(0), {AnomalyKind.STUCK_CURSOR}),
    "a payload is damaged": (Story(sent=1).receive(0, intact=False), {AnomalyKind.CORRUPT}),
    "a message comes from nowhere": (Story(sent=1).receive(0, 1), {AnomalyKind.CORRUPT}),
}

ALLOWED = {
    "a clean run": Story(sent=3).receive(0, 1, 2).cursor(2).scan(0, 1, 2),
    "unconfirmed acks come again": Story(sent=3).receive(0, 1, 2).cursor(0).send(3).receive(1, 2, 3).cursor(3),
    "a redelivery was queued before its ack was confirmed": Story(sent=2).receive(0, 1).cursor(1).receive(0, 1),
    "it was queued at another consumer": (
        Story("Shared", sent=1).receive(0).cursor(0).send(1).receive(1).receive(0, consumer=1).cursor(1)
    ),
    "a crash forgets an unsaved ack": redelivered_after_cursor(crashes=True),
    "a crash sets an unsaved cursor back": Story(sent=2, crashes=True).receive(0, 1).cursor(1).cursor(0),
    "a cursor's place is spelled in two ways": Story(sent=2).receive(0, 1).cursor(-1, ledger=8).cursor(1),
    "a crash with deduplication off stores a resend": resent(crashes=True),
    "sends with no receipt are absent": Story().send(0, outcome="unknown").send(1, outcome="failed").scan(),
    "one is stored late": Story().send(0, outcome="unknown").send(1).receive(1).receive(0, entry=2).scan(1, (0, 2)),
    "one is stored but not yet delivered": Story().send(0, outcome="failed").scan(0),
    "a scan lacks what was sent after it": Story(sent=1).scan(0).send(1).receive(0, 1),
    "Shared keeps no order": Story("Shared", sent=3).receive(2, 0, 1),
    "Key_Shared swaps two keys": two_keys("Key_Shared").receive(1, 0, 2),
    "partitions keep no common order": Story()
    .send(0, 5)
    .send(1, partition=1)
    .receive(1, partition=1)
    .receive(0, entry=5),
}


@pytest.mark.parametrize(("story", "kinds"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(story, kinds):
    assert story.kinds() == kinds


@pytest.mark.parametrize("story", ALLOWED.values(), ids=ALLOWED)
def test_what_the_promises_allow_is_no_anomaly(story):
    assert find_anomalies(story.history) == []


def test_every_kind_of_anomaly_has_a_planted_fault():
    assert set().union(*(kinds for _, kinds in FAULTS.values())) == set(AnomalyKind)


def test_a_receipt_with_no_id_still_promises_the_message():
    story = Story()
    story.history.add(Send(Message(0, 0), "k", 0, 0, "ok", None))
    assert story.kinds() == {AnomalyKind.LOST}
    assert story.receive(0, entry=9).kinds() == set()


def test_a_backlog_is_not_loss_while_the_run_goes_on():
    story = Story(sent=2).receive(0)
    story.history.drained = False
    assert story.kinds() == set()


def test_an_anomaly_names_the_message_and_its_id():
    [anomaly] = find_anomalies(Story(sent=2).receive(0).history)
    assert anomaly.detail == "subscription 'sub' lacks message 1 of producer 0, which was stored as 7:1:0:0"


def timed(sends, receives=()):
    history = History({"sub": "Shared"})
    history.add(*(Send(Message(0, n), "k", *span, "ok", MessageId(0, 7, n)) for n, span in enumerate(sends)))
    history.add(*(Receive("sub", 0, Message(0, n), MessageId(0, 7, n), at_s) for n, at_s in receives))
    return history


def test_a_send_pause_is_time_with_sends_waiting_and_no_receipt():
    history = timed([(0, 1), (100, 107), (101, 108), (200, 202)])
    assert client_pauses.longest_s(client_pauses.send_pauses(history)) == 7
    assert client_pauses.longest_s(client_pauses.send_pauses(history), 103, 104) == 7
    assert client_pauses.longest_s(client_pauses.send_pauses(history), 150, 300) == 2
    assert client_pauses.longest_s(client_pauses.send_pauses(history), 20, 30) == 0


def test_a_receive_pause_is_time_with_messages_due_and_none_new():
    history = timed([(0, 1), (100, 101), (102, 103)], receives=[(0, 2), (0, 105), (2, 110), (1, 111)])
    assert client_pauses.longest_s(client_pauses.receive_pauses(history)) == 9
