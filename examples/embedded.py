"""A cluster inside a Python program, which shares out a calculation among its nodes.

python examples/embedded.py
"""

import asyncio
import math

from yurt import Cluster, Group, Job, Task

SHARES = 3
LIMIT = 300_000


def count_primes(share: str) -> int:
    """Runs in a process of its own, once for each allocation."""
    size = LIMIT // SHARES
    numbers = range(max(int(share) * size, 2), (int(share) + 1) * size)
    return sum(all(number % divisor for divisor in range(2, math.isqrt(number) + 1)) for number in numbers)


async def main() -> None:
    task = Task(
        name="count",
        driver="subprocess",
        config={"function": "__main__:count_primes", "args": ["${NOMAD_ALLOC_INDEX}"]},
    )
    async with Cluster(nodes=3) as cluster:
        job = await cluster.submit(
            Job(id="primes", type="batch", groups=[Group(name="share", count=SHARES, tasks=[task])])
        )
        outcome = await job.wait()
        if not outcome.ok:
            raise SystemExit(f"the job did not complete: {outcome}")
        total = 0
        for alloc in outcome.allocations:
            total += (found := await alloc.result())
            print(f"{alloc.name} on {alloc.node_name} found {found}")
        print(f"There are {total} primes below {LIMIT}.")


if __name__ == "__main__":
    asyncio.run(main())
