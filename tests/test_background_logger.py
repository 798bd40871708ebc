from functools import partial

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
