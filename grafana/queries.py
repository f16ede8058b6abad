"""PromQL that obeys the dashboards' variables, and is right for any number of replicas."""

# Where no target has the label `namespace`, the variable is empty, which matches them all.
INSTALLATION = 'namespace="$namespace", job="$job"'
WORKERS = f'{INSTALLATION}, instance=~"$instance"'
CONSOLE = f"topk(1, max by (url) (sweeper_console_info{{{WORKERS}}}))"


def _series(metric: str, where: str = "") -> str:
    matchers = filter(None, [WORKERS, 'sweep=~"$sweep"', where])
    return f"sweeper_{metric}{{{', '.join(matchers)}}}"


def gauge(metric: str, where: str = "", by: str = "sweep") -> str:
    """Every replica reads the same figure from the state, so a sum would multiply it."""
    return f"max by ({by}) ({_series(metric, where)})"


def rate(metric: str, where: str = "", by: str = "sweep") -> str:
    """Each replica counts only its own passes."""
    return f"sum by ({by}) (rate({_series(metric, where)}[$__rate_interval]))"


def age(metric: str) -> str:
    return f"time() - {gauge(f'{metric}_timestamp_seconds')}"


def items(results: str = ".+") -> str:
    return rate("items_total", f'result=~"{results}"', by="sweep, result")


def levels(fields: str = ".+") -> str:
    return gauge("report_level", f'field=~"{fields}"', by="sweep, field")


def of_kind(kind: str, query: str) -> str:
    """A job may have any name, so its kind is looked up."""
    jobs = gauge("job_info", f'kind="{kind}"')
    return f"({query}) and on (sweep) {jobs}"
