"""dlt's `sql_table` to gzipped JSON lines: `python drain_dlt.py DATABASE_URL FOLDER`.

It neither validates nor stamps.
"""

import gzip
import os
import sys
from functools import partial
from pathlib import Path

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
# Only the files that it delivers are compressed, and at our level. It has no setting for that.
os.environ["SOURCES__DATA_WRITER__DISABLE_COMPRESSION"] = "true"
gzip.open = partial(gzip.open, compresslevel=3)


def drain(url, folder):
    os.environ["DLT_DATA_DIR"] = str(folder / "work")
    import dlt
    from dlt.sources.sql_database import sql_table

    pending = sql_table(
        url.replace("postgresql://", "postgresql+psycopg://"),
        "outbox",
        backend="pyarrow",  # quicker than its default
        query_adapter_callback=lambda query, table: query.where(table.c.drained_at.is_(None)),
    )
    pending.max_table_nesting = 0
    lake = dlt.destinations.filesystem(str(folder))
    pipeline = dlt.pipeline("drain", str(folder / "work"), destination=lake, dataset_name="lake")
    pipeline.run(pending, loader_file_format="jsonl")
    for path in list(folder.glob("lake/outbox/*.jsonl.gz")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
        path.rename(path.with_name(path.name.replace(".jsonl.", ".ndjson.")))


if __name__ == "__main__":
    drain(sys.argv[1], Path(sys.argv[2]))
