"""Panels, rows and dashboards, on Grafana's SDK."""

from collections.abc import Mapping, Sequence
from itertools import count

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

from grafana.queries import INSTALLATION, WORKERS

Panel = stat.Panel | timeseries.Panel
Rows = Mapping[str, Sequence[Panel]]

_SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")


def graph(
    title: str, description: str, unit: str, query: str, legend: str = "{{sweep}}", width: int = 8
) -> Panel:
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .min(0)
        .span(width)
        .height(8)
        .fill_opacity(10)
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).legend_format(legend).range())
    )


def tiles(
    title: str,
    description: str,
    query: str,
    states: Mapping[int, tuple[str, str]],
    legend: str = "{{sweep}}",
    width: int = 3,
) -> Panel:
    """A tile a series. `states` gives values a word and a colour; any other number is green."""
    words = {
        str(value): model.ValueMappingResult(text=text, color=colour)
        for value, (text, colour) in states.items()
    }
    # Silence must not look like health.
    silence = model.DashboardSpecialValueMapOptions(
        model.SpecialValueMatch.NULL, model.ValueMappingResult(text="Unknown", color="red")
    )
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .unit("none")
        .span(width)
        .height(6)
        .mappings([model.ValueMap(words), model.SpecialValueMap(silence)])
        .thresholds(dashboard.ThresholdsConfig().steps([model.Threshold(color="green")]))
        .color_mode(options.BigValueColorMode.BACKGROUND)
        .graph_mode(options.BigValueGraphMode.NONE)
        .text_mode(options.BigValueTextMode.VALUE_AND_NAME)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).legend_format(legend).instant())
    )


def links(
    title: str, description: str, query: str, legend: str, pages: Mapping[str, str], width: int
) -> Panel:
    """A tile a series, which opens pages under its label `url`. No series, so no broken link."""
    targets = [
        dashboard.DashboardLink(name).url("${__field.labels.url:raw}" + page).target_blank(True)
        for name, page in pages.items()
    ]
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .unit("none")
        .span(width)
        .height(3)
        .no_value("No console URL")
        .data_links([*targets])
        .color_mode(options.BigValueColorMode.NONE)
        .graph_mode(options.BigValueGraphMode.NONE)
        .text_mode(options.BigValueTextMode.NAME)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).legend_format(legend).instant())
    )


def board(uid: str, title: str, rows: Rows) -> model.Dashboard:
    link = dashboard.DashboardLink("Sweeper").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["sweeper"])
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(link.tags(["sweeper"]).include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(_variable("namespace", "sweeper_state_up"))
        .with_variable(_variable("job", 'sweeper_state_up{namespace="$namespace"}'))
        .with_variable(_variable("instance", f"sweeper_state_up{{{INSTALLATION}}}").all_value(".+"))
        .with_variable(_variable("sweep", f"sweeper_job_info{{{WORKERS}}}").all_value(".+"))
    )
    ids = count(1)
    for heading, panels in rows.items():
        built.with_row(dashboard.Row(heading).id(next(ids)))
        for panel in panels:
            built.with_panel(panel.id(next(ids)).datasource(_SOURCE))
    return built.build()


def _variable(label: str, series: str) -> dashboard.QueryVariable:
    # Installations are chosen one at a time: a `max` over two would hide one's trouble.
    several = label not in ("namespace", "job")
    return (
        dashboard.QueryVariable(label)
        .datasource(_SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(several)
        .include_all(several)
    )
