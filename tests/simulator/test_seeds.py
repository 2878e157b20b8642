import pytest

from simulator.run import simulate

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("seed", range(1, 251))
async def test_seed(seed):
    await simulate(seed)


async def test_a_seed_replays():
    first, second = [], []
    await simulate(1, first.append)
    await simulate(1, second.append)
    assert first == second
    assert any("crash" in line for line in first)
