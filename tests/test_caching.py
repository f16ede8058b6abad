import threading
from concurrent.futures import ThreadPoolExecutor

from sweeper import cached_property
from tests.support.process import PATIENCE


class Store:
    def __init__(self):
        self.asked, self.answers = threading.Event(), threading.Event()

    @cached_property
    def table(self):
        self.asked.set()
        assert self.answers.wait(PATIENCE)
        return object()


def test_a_value_is_computed_once_and_its_wait_holds_up_no_other_instance():
    hung, healthy = Store(), Store()
    healthy.answers.set()

    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(lambda: hung.table) for _ in range(3)]
        hung.asked.wait()
        assert healthy.table is healthy.table
        hung.answers.set()

    assert {future.result() for future in waiting} == {hung.table}
