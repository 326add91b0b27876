import asyncio
import inspect


async def until(condition, timeout_s=30):
    """Returns the first true result of a function, which may be async."""
    async with asyncio.timeout(timeout_s):
        while True:
            result = condition()
            if result := (await result if inspect.isawaitable(result) else result):
                return result
            await asyncio.sleep(0.005)
