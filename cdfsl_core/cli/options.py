"""Options that several commands share."""

from typing import Annotated, Any

from typer import Option

Device = Annotated[
    str | None,
    Option(help="cuda, mps or cpu. Default: CDFSL_DEVICE, else the first usable one of these."),
]


Accelerate = Annotated[
    bool, Option("--accelerate", help="For GPUs: bfloat16, CUDA graphs and torch.compile.")
]


Ways = Annotated[int | None, Option(min=2, help="Classes in an episode.")]


Shots = Annotated[int | None, Option(min=1, help="Labelled images per class in an episode.")]


Protocol = Annotated[
    str | None, Option(help="'blind' shuffles the queries; 'published' groups them by true label.")
]
MethodClass = Annotated[
    str | None,
    Option("--method", metavar="MODULE:CLASS", help="The class of a run of your own method."),
]


def select_given_options(**options: Any) -> dict[str, Any]:
    """Returns the `options` that are not None."""
    return {name: value for name, value in options.items() if value is not None}
