"""librdkafka's mock cluster, as a process that a test can stop: `python kafka_cluster.py`.

It listens on 127.0.0.1 and prints its address. It then runs each line of its input, a JSON list of
a function of rdkafka_mock.h and its arguments, and prints a line when that is done.
"""

import ctypes
import json
import re
import sys
from pathlib import Path

import confluent_kafka  # noqa: F401  (it loads librdkafka)


def main():
    library = ctypes.CDLL(re.search(r"/\S*/librdkafka\S*", Path("/proc/self/maps").read_text())[0])

    def pointer(function, *arguments):
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    config = pointer(library.rd_kafka_conf_new)
    for name, value in ((b"enable.metrics.push", b"false"), (b"log_level", b"0")):
        library.rd_kafka_conf_set(config, name, value, None, 0)
    owner = pointer(library.rd_kafka_new, 0, config, None, 0)
    cluster = pointer(library.rd_kafka_mock_cluster_new, owner, 1)
    address = pointer(library.rd_kafka_mock_cluster_bootstraps, cluster)
    print(ctypes.string_at(address).decode(), flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        encoded = [each.encode() if isinstance(each, str) else each for each in arguments]
        getattr(library, f"rd_kafka_mock_{name}")(cluster, *encoded)
        print(flush=True)


if __name__ == "__main__":
    main()
