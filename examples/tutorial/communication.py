"""Two ranks spend longer exchanging their gradients than computing them."""

import time

from lesson import minigpu


def train(rank: minigpu.Rank) -> None:
    for _ in range(40):
        rank.compute(microseconds=10_000)
        for _bucket in range(3):
            rank.all_reduce(microseconds=12_000)
        rank.synchronize()
    # A forked worker ends by os._exit, which would lose what --kernel-times has not handed over.
    time.sleep(0.25)


minigpu.spawn(train, ranks=2)
