"""`downslope derive`."""

import shutil
from typing import Annotated, Any

import typer

from downslope.cli.common import NO_ANSWER, Json, Lang, print_json, running
from downslope.messages import InputError

_BY_HAND = "The first update, by hand"


def _what(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="What to derive", show_default=False)


def _by_hand(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel=_BY_HAND, show_default=False)


def derive(
    expression: Annotated[
        str | None,
        typer.Argument(
            metavar="[EXPRESSION]",
            help="In plain text or LaTeX; put -- before one that starts with a minus. Default: the cost J(θ).",
        ),
    ] = None,
    wrt: Annotated[list[str] | None, _what("Differentiate by this. Default: by each variable.", "NAME")] = None,
    n_features: Annotated[int | None, _what("The number of features. Default: any n.", "N")] = None,
    loss: Annotated[str | None, _what("The loss: squared (the default), huber or logistic.", "L")] = None,
    hypothesis: Annotated[str | None, _what("A hypothesis of your own, such as 'a*exp(b*x)'.", "H")] = None,
    data: Annotated[str | None, _by_hand("A table whose numbers go into the result.", "FILE")] = None,
    target: Annotated[str | None, _by_hand("The column to predict. Default: the last.", "COL")] = None,
    features: Annotated[str | None, _by_hand("Use only these columns.", "A,B")] = None,
    rate: Annotated[float | None, _by_hand("The learning rate α. Default: the one that fit takes.", "R")] = None,
    start: Annotated[str | None, _by_hand("Where to start. Default: zeros.", "0,0")] = None,
    standardize: Annotated[
        bool,
        typer.Option("--standardize", help="Standardise the features first, as fit does.", rich_help_panel=_BY_HAND),
    ] = False,
    huber_threshold: Annotated[float | None, _by_hand("Huber's δ. Default: the one that fit takes.", "D")] = None,
    format: Annotated[
        str | None,
        typer.Option(help="text (the default), latex, markdown or html.", metavar="NAME", rich_help_panel="Output"),
    ] = None,
    json: Json = False,
    lang: Lang = None,
) -> None:
    """Derive a gradient, one rule at a time.

    \b
    downslope derive
    downslope derive --loss logistic
    downslope derive --n-features 1 --format html > gradient.html
    downslope derive 'log(1 + exp(-y*w*x))' --wrt w
    downslope derive --data houses.csv --target price --rate 0.01
    """
    from downslope.api.derive import derive
    from downslope.show.maths.terminal import WIDTH

    with running(lang):
        if json and format is not None:
            raise InputError("derive.conflict", first="--format", second="--json")
        result = derive(
            expression,
            wrt=wrt or (),
            n_features=n_features,
            loss=loss,
            huber_threshold=huber_threshold,
            hypothesis=hypothesis,
            data=data,
            target=target,
            features=None if features is None else features.split(","),
            rate=rate,
            start=start,
            standardize=standardize,
            format="text" if format is None else format,
        )
        if json:
            print_json(result.to_dict())
        elif result.format == "text":
            print(result.text(min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns)))
        else:
            print(result)
        if not result.verified:
            raise typer.Exit(NO_ANSWER)
