"""Plot usage by day and model, as SVG that the console's own stylesheet colours."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from xml.etree import ElementTree

from markupsafe import Markup

from tidewire.protocol.jsonio import Json
from tidewire_api.console import formats
from tidewire_core.generation.charges import TOKEN_FIELDS

# With more models than colours, the least used ones share the last series.
_COLOURS = 6
_DATES_ON_THE_AXIS = 4


def tokens_of(row: Json) -> int:
    return sum(row[name] for name in TOKEN_FIELDS)


def _first_token_s(rows: list[Json]) -> float | None:
    count = sum(row["first_tokens"] for row in rows)
    return (
        sum((row["first_token_ms"] or 0) * row["first_tokens"] for row in rows) / count / 1000
        if count
        else None
    )


@dataclass(frozen=True)
class _Measure:
    title: str
    of: Callable[[list[Json]], float | None]
    write: Callable[[float], str]
    adds_up: bool = True


_MEASURES = (
    _Measure("Spend", lambda rows: sum(row["priced_cost_usd"] for row in rows), formats.dollars),
    _Measure("Tokens", lambda rows: sum(map(tokens_of, rows)), formats.count),
    _Measure("Failures", lambda rows: sum(row["failures"] for row in rows), formats.count),
    _Measure("Mean time to first token", _first_token_s, formats.duration, adds_up=False),
)


def plots(rows: list[Json], days: list[date]) -> Json:
    """`rows` are those of `/v1/usage`. The legend is in the order of the series."""
    use = Counter[str]()
    for row in rows:
        use[row["model"]] += tokens_of(row)
    models = [model for model, _ in use.most_common()]
    legend = models if len(models) <= _COLOURS else [*models[: _COLOURS - 1], "other models"]
    series = {model: min(rank, _COLOURS - 1) for rank, model in enumerate(models)}
    cells: list[dict[str, list[Json]]] = [{day.isoformat(): [] for day in days} for _ in legend]
    for row in rows:
        cells[series[row["model"]]].get(row["day"], []).append(row)
    figures = [
        {"title": measure.title, "total": measure.write(total), "svg": _draw(measure, cells, days)}
        if (total := measure.of(rows))
        else {"title": measure.title}
        for measure in _MEASURES
    ]
    return {"legend": legend, "figures": figures}


def _draw(measure: _Measure, cells: list[dict[str, list[Json]]], days: list[date]) -> Markup:
    """No name goes into the picture, only numbers and dates."""
    import pygal  # most API processes never draw

    values = [[measure.of(rows) for rows in by_day.values()] for by_day in cells]
    chart = (pygal.StackedBar if measure.adds_up else pygal.Line)(
        width=440,
        height=200,
        margin=6,
        margin_right=22,
        css=[],
        js=[],
        show_legend=False,
        include_x_axis=True,
        allow_interruptions=True,
        min_scale=2,
        max_scale=4,
        order_min=0 if measure.write is formats.count else None,
        truncate_label=-1,
        x_label_rotation=0,
        x_labels=[f"{day:%b} {day.day}" for day in days],
        x_labels_major_count=_DATES_ON_THE_AXIS,
        show_minor_x_labels=False,
        value_formatter=measure.write,
    )
    for number, series in enumerate(values):
        chart.add(str(number), series)
    svg = chart.render_tree()
    # Keep only the drawing: the page's security policy forbids pygal's inline styles and script.
    drawing = svg.find("g")
    for element in drawing.iter():
        element.attrib.pop("style", None)
        if (value := element.find("desc[@class='value']")) is not None:
            value.tag = "title"  # which a browser shows on hover
    return Markup(f'<svg viewBox="0 0 440 200">{ElementTree.tostring(drawing, encoding="unicode")}</svg>')
