import logging
import threading

from travel_dagster.core import progress


def test_a_step_is_logged_while_it_runs(monkeypatch, caplog):
    monkeypatch.setattr(progress, "INTERVAL_SECONDS", 0.001)
    was_described = threading.Event()

    def describe():
        was_described.set()
        return "als: 2 of 6 periods done"

    with caplog.at_level(logging.INFO, progress.logger.name), progress.log_progress(describe):
        was_described.wait()
    assert caplog.messages[0].startswith("als: 2 of 6 periods done after ")
