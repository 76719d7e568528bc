"""The shape of a training report and of a progress event. Both are plain JSON, without NaN."""

from typing import Any, Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from kmdr_service.solver.certificate import GapPoint


class Advice(NamedTuple):
    """A warning. Its code is for programs, and stays the same from release to release."""

    code: str
    text: str


class CurvePoint(TypedDict):
    k: int
    score: float


class OutOfBag(TypedDict):
    """Rows scored by the members that did not draw them."""

    rows: int
    metric: Literal["accuracy", "rmse", "flagged"]  # what `curve` measures
    curve: list[CurvePoint]  # over the first 1, 2, 4 ... k members
    accuracy: NotRequired[float]
    recall: NotRequired[list[float | None]]  # in the order of the classes
    rmse: NotRequired[float]
    flagged: NotRequired[float]


class SearchRow(TypedDict):
    params: dict[str, Any]  # the grid's names only
    score: float
    std: float
    fold_scores: list[float]
    rows: NotRequired[int]  # in a race: the training rows of a fold in the last heat that it reached


class SearchTable(TypedDict):
    scoring: str
    folds: int
    results: list[SearchRow]
    best: SearchRow


class AutoTrial(TypedDict):
    rows: int  # that each fold trained on
    params: dict[str, Any]
    weighted: bool  # whether it had learned feature weights
    loss: float  # comparable among trials of the same `rows`
    kept: bool  # whether its kernel and scaling went on from it; a lower loss may have been put down to chance


class AutoReport(TypedDict):
    params: dict[str, Any]  # ordinary parameters that train this model again
    loss: str  # what the trials' `loss` is
    tried: list[AutoTrial]
    scores: NotRequired[dict[str, Any]]  # `metrics.evaluate` on rows that chose nothing


class ColumnLine(TypedDict):
    name: str
    kind: str
    blanks: int
    done: str  # how it was read, and what training did with it


class SizeScore(TypedDict):
    vectors: int
    score: NotRequired[float]


class RefitReport(TypedDict):
    passes: int  # those for the smaller models included
    full_passes: NotRequired[int]  # how many of them saw all the rows, and not only a share
    objective: float | None  # the sum over the outputs; None if time ran out before a pass
    remaining: float  # an estimate of how far it could still fall, as a share; the rule is that this is under `gap`
    width: float  # over which the loss is rounded
    ridge: float  # added to the diagonal of the vectors' kernel matrix
    held_out_rows: int
    metric: Literal["accuracy", "balanced_accuracy", "rmse"]
    scores: list[SizeScore]  # on the held-out rows, of M / 4, M / 2 and M vectors that were fitted without them
    exact: NotRequired[SizeScore]  # with `refine`: the exact SVM, which had too many vectors


class Report(TypedDict):
    task: str
    method: str  # "mean rule", "exact" or "refit"
    device: str  # "cpu" or "cuda"
    device_name: str
    params: dict[str, Any]  # as resolved: gamma is a number, random_state is set
    rows: int
    features: int  # as the kernel sees them
    support_vectors: int
    converged: bool
    stop_reason: str
    duality_gap: float | None  # relative, the worst over the outputs; only for the exact SVM of a definite kernel
    violation: float | None
    dual_objective: float | None
    rounds: int
    times: dict[str, float]  # seconds in each stage, and "total"
    warnings: list[str]
    warning_codes: list[str]  # one for each warning
    baseline: NotRequired[dict[str, Any]]  # what the trivial model `predicts`, and its scores
    importances: NotRequired[dict[str, float]]  # by column, largest first, summing to 1
    auto: NotRequired[AutoReport]
    columns: NotRequired[list[ColumnLine]]
    out_of_bag: NotRequired[OutOfBag]
    refinement: NotRequired[list[GapPoint]]
    refit: NotRequired[RefitReport]
    search: NotRequired[SearchTable]
    test: NotRequired[dict[str, Any]]  # `metrics.evaluate` on the rows that `test_fraction` set aside


class Progress(TypedDict):
    stage: Literal["prepare", "search", "solve", "refine", "refit", "calibrate", "test"]
    fraction: float  # of this stage, 0 to 1
    curve: NotRequired[list[CurvePoint]]  # so far
    refinement: NotRequired[list[GapPoint]]  # so far
