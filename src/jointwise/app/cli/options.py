"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...engines import run

NO_VALID_ANSWER = 3
TOLERANCE = run.TOLERANCE

Schema = Annotated[Path, Argument(metavar="SCHEMA", help="The decisions and rules, as YAML or JSON.")]
Scores = Annotated[
    list[str],
    Argument(
        metavar="SCORES...",
        help="A folder with a table a decision, NAME=FILE, a wide or long table, .npz, or JSON Lines (- for stdin).",
    ),
]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="OUT", help="A .csv, .tsv, .parquet or .jsonl file; else standard output."),
]
Layout = Annotated[
    str, Option(metavar="wide|long", help="For a multi-label hierarchy: a column a term, or a row a term.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Decode on a running Dask cluster, such as tcp://HOST:8786.")
]
Weighting = Annotated[
    str | None,
    Option(
        metavar="W",
        help="log, raw, learned, or any of entropy, prior and accuracy joined with +. "
        "By default log, or learned with --dev or --weights.",
    ),
]
Dev = Annotated[
    list[str] | None,
    Option("--dev", metavar="DEV", help="Scores with gold to fit the weighting on, in the forms of SCORES."),
]
Weights = Annotated[Path | None, Option(metavar="FILE", help="Learned weights from `jointwise fit`.")]
Accuracy = Annotated[
    list[str] | None, Option(metavar="NAME=FRACTION", help="A model's accuracy, in place of measuring it.")
]
Exponent = Annotated[float, Option(metavar="X", help="The power to which accuracies are raised.")]
Pins = Annotated[
    Path | None, Option(metavar="FILE", help="A table like the output, whose filled cells are known labels.")
]
Engine = Annotated[str, Option(metavar="auto|compiled|ilp", help="All are exact.")]
Threads = Annotated[int | None, Option(metavar="N", help="By default, one a core.")]
TimeLimit = Annotated[float | None, Option(metavar="SECONDS", help="For each example, or set of tied rows.")]
Tolerance = Annotated[
    float, Option(metavar="P", help="How far an estimated probability may be out. With 0, they are exact or left out.")
]
Encoding = Annotated[
    list[str] | None,
    Option(metavar="[FILE=]NAME", help="The encoding of one text file, or of all but the schema. By default UTF-8."),
]
IdColumn = Annotated[str | None, Option(metavar="NAME", help="The column or key of the ids, where it is not `id`.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="[FILE=]NAME,...", help="The columns of a table that has no header, or of any such that they fit."),
]
ByPosition = Annotated[
    bool, Option("--by-position", help="Match the tables' rows in order. An example's id is its row number from 0.")
]
BadRows = Annotated[
    Path | None,
    Option(metavar="FILE", help="Set bad rows aside in this table or .jsonl file, with reasons, and go on."),
]
Id = Annotated[str, Option("--id", metavar="ID", help="The example.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead.")]
Metric = Annotated[
    str,
    Option(
        metavar="set_correctness|accuracy|f1|span_f1|log_loss", help="What cross-validation judges learned weights by."
    ),
]
Penalties = Annotated[bool, Option("--penalties", help="Learn the penalties of soft rules as well.")]
NoneLabels = Annotated[
    list[str] | None,
    Option("--none", metavar="LABEL", help="The label that F1 leaves out, such as O. By default None."),
]
