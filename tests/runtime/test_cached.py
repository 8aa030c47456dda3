import os

import pytest

from ..helpers import run_python


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_fork_while_another_thread_computes_the_property():
    printed = run_python("""
        import os, signal, threading
        from accel_knn.runtime.cached import cached_property
        inside, forked = threading.Event(), threading.Event()
        class Thing:
            @cached_property
            def value(self):
                inside.set()
                forked.wait()
                return object()
        threading.Thread(target=lambda: Thing().value).start()
        inside.wait()
        if os.fork() == 0:
            signal.alarm(60)
            forked.set()
            thing = Thing()
            os._exit(thing.value is not thing.value)
        forked.set()
        print(os.wait()[1])
    """)
    assert printed == "0"
