"""The report as one self-contained HTML page. Every plot has a table of the same values, for screen readers."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from wearable_bench.performance.speed import text_report
from wearable_bench.performance.speed.plots import Bar, ScatterPoint, render_bar_chart, render_scatter_plot
from wearable_bench.performance.speed.results import PipelineResult, SpeedReport

_PAGE_HEADER = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Speed of wearable</title>
<style>
:root { color-scheme: light dark; --ours: #0b5cad }
@media (prefers-color-scheme: dark) { :root { --ours: #7db8f5 } }
body { font: 1rem/1.5 system-ui, sans-serif; max-width: 48rem; margin: 2rem auto; padding: 0 1rem }
p, h2, h3 { overflow-wrap: anywhere }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; width: 100% }
caption { text-align: left; font-weight: bold }
th, td { padding: .2rem .5rem; border-bottom: 1px solid #888; text-align: right }
th:first-child { text-align: left }
tbody th { font-weight: normal }
figure { margin: 1rem 0 }
svg { width: 100%; font-size: 14px; fill: currentColor }
.ours { fill: var(--ours); stroke: var(--ours) }
.baseline, .line { fill: none; stroke: currentColor; stroke-width: 1.5 }
.grid { stroke: #8886 }
</style>
</head>
<body>
<main>
<h1>Speed of wearable</h1>
"""
_PAGE_FOOTER = "\n</main>\n</body>\n</html>\n"
_BAR_CHART_CAPTION = "Bars are medians, and whiskers reach the 95th percentile."


def render_page(report: SpeedReport) -> str:
    elements = [
        *_render_paragraphs(text_report.format_speed_ups(report)),
        *_render_paragraphs(text_report.format_pipeline_ratios(report)),
        *_render_paragraphs(text_report.format_environment(report)),
        *_render_comparison_section(report),
    ]
    for model in dict.fromkeys(result.model for result in report.pipelines):
        elements += _render_pipeline_section(model, [result for result in report.pipelines if result.model == model])
    return _PAGE_HEADER + "\n".join(elements) + _PAGE_FOOTER


def _render_comparison_section(report: SpeedReport) -> Iterator[str]:
    has_accuracy = any(result.ap50 is not None for result in report.race)
    bars = []
    points = []
    rows = []
    for rank, result in enumerate(report.race, 1):
        label = f"{rank}. {text_report.format_detector_name(result)}"
        is_filled = result.kind == "ours"
        bars.append(Bar(label, result.time.median_ms, result.time.p95_ms, is_filled))
        if result.ap50 is not None:
            points.append(ScatterPoint(str(rank), result.time.median_ms, result.ap50, is_filled))
        row = [label, result.time.median_ms, result.time.p95_ms, result.cpu_ms]
        rows.append([*row, result.ap50] if has_accuracy else row)
    columns = ["Detector", "Median ms", "95th percentile ms", "CPU ms"]

    yield "<h2>From a 640x480 frame to boxes, on one thread</h2>"
    alt_text = f"Time of each detector. The fastest is {report.race[0].name}. The table below has the figures."
    yield _render_figure(render_bar_chart(alt_text, bars), f"{_BAR_CHART_CAPTION} Ours are filled.")
    if has_accuracy:
        columns.append("AP50")
        alt_text = "Accuracy against time for each trained detector. The table below has the figures."
        caption = "Accuracy against time, numbered as above. Top left is best."
        yield _render_figure(render_scatter_plot(alt_text, points), caption)
    yield _render_table("Detectors, fastest first", columns, rows)
    yield from _render_paragraphs(text_report.format_notes(report))


def _render_pipeline_section(model: str, results: Sequence[PipelineResult]) -> Iterator[str]:
    yield f"<h2>The whole pipeline with {escape(model)}</h2>"
    bars = [Bar(result.configuration, result.whole.median_ms, result.whole.p95_ms) for result in results]
    alt_text = "Time of a whole frame in each setting, as in the table below."
    yield _render_figure(render_bar_chart(alt_text, bars), _BAR_CHART_CAPTION)
    yield _render_table(
        "A whole frame",
        ["Setting", "Median ms", "95th percentile ms", "CPU ms", "Other stages, % of detector", "Peak MB", "Threads"],
        [
            [
                result.configuration,
                result.whole.median_ms,
                result.whole.p95_ms,
                result.cpu_ms,
                result.rest_percent,
                result.peak_mb,
                result.process_threads,
            ]
            for result in results
        ],
    )
    for result in results:
        yield f"<h3>Stages at {result.configuration}</h3>"
        bars = [Bar(stage, timing.median_ms, timing.p95_ms) for stage, timing in result.stages.items()]
        alt_text = f"Time of each stage at {result.configuration}, as in the table below."
        yield _render_figure(render_bar_chart(alt_text, bars), _BAR_CHART_CAPTION)
        yield _render_table(
            f"Stages at {result.configuration}",
            ["Stage", "Median ms", "95th percentile ms", "Mean ms"],
            [[stage, timing.median_ms, timing.p95_ms, timing.mean_ms] for stage, timing in result.stages.items()],
        )


def _render_paragraphs(sentences: Iterable[str]) -> Iterator[str]:
    return (f"<p>{escape(sentence)}</p>" for sentence in sentences)


def _render_figure(svg: str, caption: str) -> str:
    return f"<figure>{svg}<figcaption>{escape(caption)}</figcaption></figure>"


def _render_table(caption: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    header = "".join(f'<th scope="col">{escape(column)}</th>' for column in columns)
    body = "\n".join(map(_render_row, rows))
    table = f"<table><caption>{escape(caption)}</caption><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="table">{table}</div>'


def _render_row(row: Sequence[object]) -> str:
    data_cells = "".join(f"<td>{_format_cell(value)}</td>" for value in row[1:])
    return f'<tr><th scope="row">{_format_cell(row[0])}</th>{data_cells}</tr>'


def _format_cell(value: object) -> str:
    if value is None:
        return "not measured"
    return f"{value:.1f}" if isinstance(value, float) else escape(str(value))
