"""Four ranks train, but the last has one batch fewer. The others wait for it until the timeout."""

import multiprocessing

from lesson import minigpu, run


def train(batches: int) -> None:
    end_of_epoch = multiprocessing.get_context("fork").Barrier(4)

    def work(rank: minigpu.Rank) -> None:
        for _ in range(rank.number, batches, rank.ranks):
            rank.compute(microseconds=80_000)
            rank.all_reduce(microseconds=1000)
            rank.synchronize()
        end_of_epoch.wait()  # fault: one rank is here while the rest are in all_reduce

    minigpu.spawn(work, ranks=4, timeout=4)


def faulty() -> None:
    train(batches=19)


def repaired() -> None:
    train(batches=20)


run(faulty, repaired)
