import threading

from threadpoolctl import threadpool_info

from travel_dagster.core import threads


def get_blas_thread_counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_blas_keeps_one_thread_until_the_last_task_ends(monkeypatch):
    monkeypatch.setattr(threads, "THREADS", 2)
    barrier, first_finished, before = (
        threading.Barrier(2),
        threading.Event(),
        get_blas_thread_counts(),
    )

    def run_task(is_first):
        with threads.limit_blas_threads():
            barrier.wait()
            if not is_first:
                first_finished.wait()
            thread_counts = get_blas_thread_counts()
        first_finished.set()
        return thread_counts

    assert threads.map_with_blas_limit(run_task, [True, False]) == [{1}, {1}]
    assert get_blas_thread_counts() >= before
