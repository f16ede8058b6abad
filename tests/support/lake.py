import gzip
import json


def read_lake(folder, parse=json.loads):
    """Every line of every object under a folder, in path order. `parse=bytes` keeps them raw."""
    return [
        parse(line)
        for path in sorted(folder.rglob("*.ndjson.gz"))
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
