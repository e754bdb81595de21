"""However a key is shared or a release ends, the key makes no more releases than allowed."""

import copy
import multiprocessing
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import StateError
from support.compiling import deployed, lowered
from support.files import TOY

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def summing(backend):
    described = fc.encrypted(2, bound=9, samples=[[0, 1], [1, 0]])
    return deployed(lowered(torch.sum, described, releases=1, precision_bits=8), backend)


def is_released(client, result):
    try:
        client.release(result)
    except StateError:
        return False
    return True


def test_a_result_outside_its_range_is_counted_and_not_quoted(summing):
    with pytest.raises(StateError, match="outside") as caught:
        summing.client.release(summing.run([3.5, 3.5]))
    assert re.findall(r"[\d.]*\d", str(caught.value)) == ["0.75", "1.25"]
    assert caught.value.__context__ is None
    assert summing.client.released == 1
    assert not is_released(summing.client, summing.run([0, 1]))


def test_a_result_that_decrypts_to_noise_is_counted(summing):
    result = summing.run([0, 1])
    result.data[0] = result.data[1]
    with pytest.raises(StateError, match="random noise"):
        summing.client.release(result)
    assert summing.client.released == 1


def test_a_refusal_that_needs_no_secret_is_not_counted(summing):
    with pytest.raises(StateError, match="layout is unknown"):
        summing.client.release(summing.client.encrypt([0, 1]))
    assert float(summing.client.release(summing.run([0, 1]))) == pytest.approx(1, abs=2**-8)


@pytest.mark.parametrize(
    "twin",
    [
        copy.copy,
        copy.deepcopy,
        lambda client: fh.Client(client.interface, secret_key=client.secret_key, **TOY),
        lambda client: fh.Client(client.interface, secret_key=copy.copy(client.secret_key), **TOY),
    ],
)
def test_clients_of_one_key_share_the_count(summing, twin):
    result, other = summing.run([0, 1]), twin(summing.client)
    assert [is_released(client, result) for client in (other, summing.client)] == [True, False]
    assert other.released == summing.client.released == 1


def test_forks_and_threads_share_the_count(summing):
    result, fork = summing.run([0, 1]), multiprocessing.get_context("fork")
    start = fork.Barrier(4)

    def child():
        start.wait(60)
        with ThreadPoolExecutor(3) as threads:
            raise SystemExit(10 + sum(threads.map(is_released, [summing.client] * 3, [result] * 3)))

    children = [fork.Process(target=child) for _ in range(4)]
    for process in children:
        process.start()
    assert sorted(process.join(60) or process.exitcode for process in children) == [10, 10, 10, 11]
    assert not is_released(summing.client, result)
