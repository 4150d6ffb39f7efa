"""Runs code whose caller changes: a generator, asyncio's tasks and, if asked, greenlets."""

import asyncio
import sys

from harness import burn, wait_for_test


def produce():
    while True:
        yield burn(0.004)


def seldom(generator):
    next(generator)


def often(generator):
    for _ in range(100):
        next(generator)


async def step(seconds):
    await asyncio.sleep(0)
    burn(seconds)


async def light_task():
    for _ in range(10):
        await step(0.005)


async def heavy_task():
    for _ in range(10):
        await step(0.015)


async def both_tasks():
    await asyncio.gather(light_task(), heavy_task())


def take_turn(seconds, other):
    burn(seconds)
    other.switch()


def in_greenlet(parent):
    while True:
        take_turn(0.015, parent)


def outside_greenlet():
    import greenlet

    parent = greenlet.getcurrent()
    child = greenlet.greenlet(lambda: in_greenlet(parent))
    for _ in range(20):
        take_turn(0.005, child)


wait_for_test()
if sys.argv[1:] == ["greenlets"]:
    outside_greenlet()
else:
    generator = produce()
    for _ in range(2):
        seldom(generator)
        often(generator)
    asyncio.new_event_loop().run_until_complete(both_tasks())
