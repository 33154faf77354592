"""A server must stop whatever its background work is doing at that moment."""

import asyncio

import pytest

from onward.engine.watchers import Watchers


@pytest.mark.parametrize("turns", range(5))
def test_a_wait_can_be_cancelled_just_as_its_answer_comes(turns):
    async def cancel_after_the_answer():
        watchers, looks = Watchers(read=None, tick=60), asyncio.Queue()

        async def look():
            looks.put_nowait(None)

        watching = asyncio.create_task(watchers.watch("task", look, bool, wait=60))
        await looks.get()
        await asyncio.sleep(0)
        watchers.close()
        for _ in range(turns):
            await asyncio.sleep(0)
        was_running = watching.cancel()
        await asyncio.wait([watching])
        assert watching.cancelled() == was_running

    asyncio.run(cancel_after_the_answer())
