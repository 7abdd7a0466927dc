"""`downslope predict` and `downslope score`."""

from typing import Annotated

import typer

from downslope.cli import flags
from downslope.cli.common import Json, Lang, print_json, remark, running

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A file written by fit --save.")]
Unseen = Annotated[
    str, typer.Option(help="For a level that the fit never saw: missing (no number) or baseline.", metavar="WAY")
]


def predict(
    model: Model,
    files: flags.Files,
    output: Annotated[
        str | None, typer.Option(help="Write to this CSV or Parquet file.", metavar="FILE", rich_help_panel="Output")
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(help="Add a prediction interval, such as 0.95.", metavar="P", rich_help_panel="Output"),
    ] = None,
    unseen: Unseen = "missing",
    lang: Lang = None,
    na: flags.Na = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    header: flags.Header = None,
    date_order: flags.DateOrder = None,
) -> None:
    """Write a table again with a saved model's prediction for each row.

    \b
    downslope predict model.json new.csv --interval 0.95 --output predicted.csv
    """
    from downslope.api.fit import load
    from downslope.api.predicting import Predictor, new_rows
    from downslope.show.progress import reading_progress
    from downslope.tables import prediction_writer

    reading = flags.reading(locals())
    with running(lang):
        record = load(model).record
        predictor = Predictor(record, interval)
        with (
            prediction_writer(output, [model, *files]) as writer,
            reading_progress(beside_output=output is None) as progress,
            new_rows(record, files, unseen=unseen, progress=progress, **reading) as rows,
        ):
            for batch in rows:
                writer.write(batch, predictor(batch))
            notes = [*rows.notes(), *predictor.notes(), *writer.notes()]
        for note in notes:
            remark(note)


def score(
    model: Model,
    files: flags.Files,
    unseen: Unseen = "missing",
    json: Json = False,
    lang: Lang = None,
    na: flags.Na = None,
    sheet: flags.Sheet = None,
    encoding: flags.Encoding = None,
    separator: flags.Separator = None,
    decimal: flags.Decimal = None,
    header: flags.Header = None,
    date_order: flags.DateOrder = None,
) -> None:
    """Measure a saved model's error on another table.

    \b
    downslope score model.json test.csv
    """
    from downslope.api.fit import load
    from downslope.api.predicting import Comparison
    from downslope.show.document import score_document
    from downslope.show.progress import reading_progress
    from downslope.show.summary import score_table

    reading = flags.reading(locals())
    with running(lang):
        record = load(model).record
        with reading_progress() as progress:
            comparison = Comparison(record, files, None, {"unseen": unseen, "progress": progress, **reading})
            result = comparison.score()
        if json:
            print_json(score_document(record, result, comparison.notes))
        else:
            print(score_table(record, result).text())
        for note in comparison.notes:
            remark(note)
