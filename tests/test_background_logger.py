import sqlite3
import threading
import time
from functools import partial

from vlrepro.tracking import background
from vlrepro.tracking.background import BackgroundLogger


class Store:
    is_up = True

    def __init__(self):
        self.items = []

    def probe(self):
        if not self.is_up:
            raise ConnectionError("refused")

    def add(self, item):
        self.probe()
        self.items.append(int(item))


def test_what_is_sent_during_an_outage_arrives_after_it_in_order(capsys):
    store = Store()
    logger, store.is_up = BackgroundLogger(store.probe), False
    for item in range(5):
        logger.send(partial(store.add, item))
    logger.wait()
    assert store.items == []
    store.is_up = True
    logger.close()
    assert store.items == list(range(5))
    assert capsys.readouterr().err.endswith("either way.\nMLflow is back.\n")


def test_a_refused_call_does_not_block_the_rest(capsys):
    store = Store()
    logger = BackgroundLogger(store.probe)
    for item in ("1", "bad", "worse", "2"):
        logger.send(partial(store.add, item))
    logger.close()
    assert store.items == [1, 2]
    assert capsys.readouterr().err.count("MLflow refused") == 1


def test_a_store_that_takes_seconds_to_answer_is_waited_for(capsys):
    answered, items = threading.Event(), []
    logger = BackgroundLogger(lambda: time.sleep(3.2) or answered.set())
    logger.send(lambda: items.append(answered.wait()))
    logger.close()
    assert (items, capsys.readouterr().err) == ([True], "")


def test_a_locked_database_is_waited_for(capsys):
    tries = []

    def write():
        tries.append(len(tries))
        if len(tries) < 3:
            raise sqlite3.OperationalError("database is locked")

    logger = BackgroundLogger(lambda: None)
    logger.send(write)
    logger.close()
    assert (tries, capsys.readouterr().err) == ([0, 1, 2], "")


def test_a_store_that_hangs_is_waited_for_once(monkeypatch, capsys):
    monkeypatch.setattr(background, "_SECONDS_TO_ANSWER", 0.1)
    back, probes = threading.Event(), []
    logger = BackgroundLogger(lambda: probes.append(1) or back.wait())
    logger.send(back.wait)
    logger.wait()
    logger.close()
    assert probes == [1]
    assert capsys.readouterr().err.count("MLflow failed (no answer in 0.1 s)") == 1
    back.set()
