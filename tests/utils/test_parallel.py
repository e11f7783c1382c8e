import os
import select
import signal
import subprocess
import sys

import pytest

PROGRAM = """
import os, time
from bearing.utils.parallel import map_parallel

def report_and_wait():
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(60)

os.sched_getaffinity = lambda _: {0, 1, 2}
list(map_parallel(report_and_wait, [()] * 32, may_fork=True))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Workers are forked only on Linux.")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_workers_exit_when_their_parent_is_killed(signal_name):
    with subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, bufsize=0) as parent:
        worker_ids = {int(parent.stdout.readline()) for _ in range(3)}
        parent.send_signal(getattr(signal, signal_name))
        # The pipe reaches its end only when the last process that inherited it has exited.
        is_closed = select.select([parent.stdout], [], [], 20)[0] and not parent.stdout.read(1)
        for worker_id in () if is_closed else worker_ids:
            os.kill(worker_id, signal.SIGKILL)
    assert len(worker_ids - {parent.pid}) == 3
    assert is_closed
