import random
from collections import deque

from kubelet_rs.support.spool import Spool


def test_a_spool_behaves_as_a_queue():
    chance, spool, queue = random.Random(1), Spool(), deque()
    for _ in range(2000):
        if queue and chance.random() < 0.5:
            assert spool.take() == queue.popleft()
        else:
            text = "a\0ü\udcff" * chance.choice([0, 1, 100, 20_000])
            queue.append(((text, ""), chance.getrandbits(70), chance.random(), True))
            spool.add(*queue[-1])
        assert len(spool) == len(queue)
