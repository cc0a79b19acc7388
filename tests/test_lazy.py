import subprocess
import sys

SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
from runner.lazy import tf
sys.setswitchinterval(1e-6)
print(len(set(ThreadPoolExecutor(8).map(lambda _: tf.io, range(8)))), file=sys.stderr)
"""


def test_threads_may_race_to_import_tensorflow():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "1\n")
