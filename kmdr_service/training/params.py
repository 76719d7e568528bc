"""The one description of what to train, shared by REST, the command line and the estimators."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from kmdr_service.backends.kernels import Kernel, KernelName
from kmdr_service.backends.qp import PairSelection
from kmdr_service.errors import InvalidInput
from kmdr_service.model.model import Task
from kmdr_service.preprocessing.scaling import ScalingName

MAX_SUBSAMPLES = 65_536
MAX_SUBSAMPLE_SIZE = 4_194_304
MAX_GRID_POINTS = 1_000
MAX_FOLDS = 50
MAX_INTEGER = MAX_SEED = 2**53 - 1  # the largest integer that every JSON reader keeps

Formulation = Literal["c", "nu"]
Missing = Literal["fill", "error"]
LabelScoring = Literal["balanced_accuracy", "accuracy", "f1", "f1_macro"]  # those that a threshold changes
Scoring = Literal[LabelScoring, "auc", "roc_auc", "average_precision", "log_loss", "rmse", "mae", "r2"]
GridName = Literal["C", "gamma", "kernel", "degree", "coef0", "epsilon", "nu", "scaling", "class_weight"]
Positive = Annotated[float, Field(ge=1e-30, le=1e30)]
Weight = Annotated[float, Field(ge=0, le=1e30)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Described = TypeVar("Described", bound=BaseModel)
# What `auto` chooses unless the caller has set it.
CHOSEN_BY_AUTO = {"C", "kernel", "gamma", "epsilon", "scaling", "feature_weights", "missing", "tol", "gap"}
CHOSEN_BY_AUTO |= {"refine", "n_subsamples", "subsample_size", "max_vectors", "probability", "calibration_rows"}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Params(_Strict):
    """Training parameters."""

    auto: bool = Field(
        default=False,
        description="Choose whatever is not set: scaling, feature weights, kernel, C, gamma, epsilon and the way to "
        "train. max_time is its budget.",
    )
    C: Positive = Field(default=1.0, description="Penalty on errors; larger fits the training rows more closely.")
    kernel: KernelName = Field(
        default="rbf", description="The kernel function; precomputed takes the data for the kernel matrix."
    )
    gamma: Positive | Literal["scale", "auto"] = Field(
        default="scale", description="Kernel width: a number, scale (1 / (features x variance)) or auto (1 / features)."
    )
    degree: int = Field(default=3, ge=0, le=100, description="Degree of the polynomial kernel.")
    coef0: float = Field(default=0.0, ge=-1e30, le=1e30, description="Constant in the polynomial and sigmoid kernels.")
    n_subsamples: int = Field(default=128, ge=1, le=MAX_SUBSAMPLES, description="k, the number of sub-samples.")
    subsample_size: int = Field(default=1024, ge=2, le=MAX_SUBSAMPLE_SIZE, description="m, the rows in a sub-sample.")
    subsamples_per_task: int | None = Field(
        default=None, ge=1, le=MAX_SUBSAMPLES, description="Solves in one Dask task; automatic if not given."
    )
    refine: bool = Field(default=False, description="Train the exact SVM in place of the mean rule.")
    max_vectors: int | None = Field(
        default=None,
        ge=1,
        le=MAX_INTEGER,
        description="Keep at most so many support vectors, and refit their coefficients on all rows.",
    )
    tol: Positive = Field(default=1e-3, description="Largest optimality violation, as in LIBSVM.")
    gap: float = Field(
        default=1e-3,
        ge=0,
        lt=1,
        description="Refinement stops at this relative duality gap, and a refit at this estimate of it.",
    )
    max_time: Positive | None = Field(default=None, description="Seconds; then the best model so far is returned.")
    max_steps: int | None = Field(default=None, ge=1, le=2**31 - 1, description="The most SMO steps for each QP.")
    pair_selection: PairSelection = Field(default="second_order", description="How SMO chooses its pair.")
    scaling: ScalingName | None = Field(
        default=None,
        description="Scale the features, in training and prediction. numeric is standard but leaves 0/1 columns alone, "
        "which suits tables; rank does the same to their quantiles.",
    )
    feature_weights: list[Weight] | dict[str, Weight] | None = Field(
        default=None,
        description="A factor for each column, applied after scaling; or by name, for those that are not 1.",
    )
    missing: Missing | None = Field(
        default=None,
        description="What a blank or an unseen category gets. By default fill, if the training rows have a blank, "
        "a found category or a date, and otherwise error.",
    )
    class_weight: dict[str, Weight] | Literal["balanced"] | None = Field(
        default=None, description="balanced, or a weight for each label that should not weigh 1."
    )
    probability: bool = Field(default=False, description="Calibrate class probabilities.")
    calibration_rows: int | None = Field(
        default=None,
        ge=1,
        description="Calibrate on only as many of the five folds as hold this many rows. By default 20,000, or as "
        "many as hold 200 of every class.",
    )
    positive_label: str | bool | int | float | None = Field(
        default=None,
        description="Two classes: the one that precision, recall, F1 and threshold are about. By default the second.",
    )
    threshold: Probability | LabelScoring | None = Field(
        default=None,
        description="Two classes: predict the positive one from this probability on, or from the one that gives "
        "unseen rows the best score of this name. It calibrates probabilities.",
    )
    epsilon: Weight = Field(default=0.1, description="Regression: errors below this cost nothing.")
    formulation: Formulation = Field(
        default="c", description="nu trains nu-SVC, where nu replaces C, or nu-SVR, where it replaces epsilon."
    )
    nu: float = Field(
        default=0.5,
        ge=1e-12,
        le=1,
        description="One class: the share of rows to flag. The nu formulation: the least share of support vectors, "
        "and the most of rows that violate the margin.",
    )
    random_state: int | None = Field(
        default=None, ge=0, le=MAX_SEED, description="Seed; drawn and recorded if not given."
    )

    def is_set(self, name: str) -> bool:
        """Null leaves a parameter to `auto`, as leaving it out does."""
        return name in self.model_fields_set and getattr(self, name) is not None

    # A return type would replace the schema of the fields.
    @model_serializer(mode="wrap")
    def _without_what_auto_chooses(self, handler: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """A default that was written out would count as set when it is read back."""
        values = handler(self)
        return {k: v for k, v in values.items() if self.is_set(k) or k not in CHOSEN_BY_AUTO} if self.auto else values


class Search(_Strict):
    """A cross-validated grid search."""

    grid: dict[GridName, Annotated[list[Any], Field(min_length=1, max_length=MAX_GRID_POINTS)]] = Field(
        default_factory=dict, description="Values to try for each parameter; empty cross-validates `params` alone."
    )
    folds: int = Field(default=5, ge=2, le=MAX_FOLDS)
    scoring: Scoring | None = Field(
        default=None, description="Balanced accuracy, or RMSE for regression, if not given."
    )
    race: bool = Field(
        default=False, description="On a large set, try the grid on growing sub-samples, dropping the worst each time."
    )

    @model_validator(mode="after")
    def _grid_is_small_and_valid(self) -> Self:
        points = math.prod(len(values) for values in self.grid.values())
        if points > MAX_GRID_POINTS:
            raise ValueError(f"the grid has {points:,} points; the limit is {MAX_GRID_POINTS:,}")
        for name, values in self.grid.items():
            for value in values:
                parse(Params, {name: value})
        return self

    def candidates(self, base: Params) -> list[Params]:
        """`base` with each point of the grid filled in; the last name varies fastest."""
        points = itertools.product(*self.grid.values())
        return [parse(Params, base.model_dump() | dict(zip(self.grid, point, strict=True))) for point in points]


class Plan(_Strict):
    """Everything that a training run is asked to do."""

    task: Task = "classification"
    params: Params = Params()
    search: Search | None = None
    test_fraction: float | None = Field(
        default=None, gt=0, lt=1, description="Share of rows set aside for a final score."
    )

    @model_validator(mode="after")
    def _has_c_where_needed(self) -> Self:
        if self.params.formulation == "nu" and self.task != "one_class":
            if self.params.auto:
                raise ValueError(
                    "`auto` chooses C and epsilon, so it needs `formulation` 'c'; a search can choose `nu`"
                )
            if self.params.max_vectors is not None:
                raise ValueError("`max_vectors` refits with C and epsilon, so it needs `formulation` 'c'")
        return self

    @model_validator(mode="after")
    def _can_be_refitted(self) -> Self:
        if self.params.max_vectors is None:
            return self
        if self.task == "one_class":
            raise ValueError(
                "`max_vectors` is for classification and regression, not one_class; a lower `nu` keeps fewer vectors"
            )
        for params in self.search.candidates(self.params) if self.search else [self.params]:
            if params.kernel == "precomputed":
                raise ValueError("`max_vectors` needs features, and a precomputed kernel has none: leave it out")
            if not Kernel(params.kernel, 1.0, params.degree, params.coef0).is_definite:
                which = "the sigmoid kernel" if params.kernel == "sigmoid" else "the poly kernel with a negative coef0"
                raise ValueError(f"`max_vectors` needs a positive definite kernel, and {which} is not one")
        return self


def parse(description: type[Described], values: Mapping[str, Any]) -> Described:
    """Validate `values`, raising one plain message in place of pydantic's report."""
    try:
        return description.model_validate(values)
    except ValidationError as error:
        faults = itertools.groupby(error.errors(), _name_of)  # a union has a fault for each of its members
        raise InvalidInput("; ".join(_explain(name, list(group)) for name, group in faults)) from None


def _name_of(fault: Mapping[str, Any]) -> str:
    # Pydantic adds the name of each member of a union to the location.
    return ".".join(
        str(part) for part in fault["loc"] if "[" not in str(part) and not str(part).startswith("constrained-")
    )


def _explain(name: str, faults: Sequence[Mapping[str, Any]]) -> str:
    if faults[0]["type"] == "extra_forbidden":
        return f"{name}: no such parameter"
    first, *others = (str(fault["msg"]).removeprefix("Value error, ").partition(", unable to")[0] for fault in faults)
    message = ", or ".join([first, *(other.removeprefix("Input should be ") for other in others)])
    return f"{name}: {message}" if name else message
