import pytest

from helpers import run_python

pytestmark = pytest.mark.portable


def test_overlapping_limits_in_two_threads_last_to_the_end_and_are_lifted():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy, threadpoolctl
        from klrl._blas import one_blas_thread

        def show():
            print(*{pool["num_threads"] for pool in threadpoolctl.threadpool_info()})

        threads = [ThreadPoolExecutor(1) for _ in range(2)]
        blocks = [one_blas_thread() for _ in threads]
        show()
        for thread, block in zip(threads, blocks):
            thread.submit(block.__enter__).result()
        threads[0].submit(blocks[0].__exit__, None, None, None).result()
        threads[1].submit(show).result()
        threads[1].submit(blocks[1].__exit__, None, None, None).result()
        show()
        with one_blas_thread():
            show()
        show()
    """
    before, *later = run_python(code, OPENBLAS_NUM_THREADS="2").split()
    assert later == ["1", before, "1", before]
