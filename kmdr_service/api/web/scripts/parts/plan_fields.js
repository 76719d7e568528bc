// The fields of the training form. Defaults and choices come from the server's own description of its parameters.
// `at` is the value's place in a job request, and `when` says whether it applies, given the form's values by name
// and the data set. A field that `isManual` is hidden, and so left out, while auto is on.

const kernelIs =
  (...names) =>
  (values) =>
    names.includes(values.kernel);
const taskIs = (name) => (values) => values.task === name;
const hasGamma = kernelIs("rbf", "exponential", "poly", "sigmoid");
const hasLabels = (values) => values.task !== "one_class";
const hasTwoClasses = (values, dataset) => values.task === "classification" && dataset.classes?.length === 2;
const searches = (values) => values.search && hasLabels(values) && !values.auto;
const unlessSearched = (name, applies) => (values) =>
  applies(values) && !(searches(values) && values[`${name}_values`]);

const param = (name, title, hint, more) => ({ name, at: ["params", name], title, hint, ...more });
const manual = (name, title, hint, more) => param(name, title, hint, { isManual: true, ...more });
const grid = (name, hint, when) => ({
  name: `${name}_values`,
  at: ["search", "grid", name],
  title: `Values of ${name}`,
  hint,
  isList: true,
  when,
});

const SCORINGS = {
  classification: ["balanced_accuracy", "accuracy", "f1", "f1_macro", "auc", "average_precision", "log_loss"],
  regression: ["rmse", "mae", "r2"],
};
const scorings = Object.entries(SCORINGS).map(([task, names]) => ({
  name: `${task}_scoring`,
  at: ["search", "scoring"],
  title: "Scoring",
  hint: "What the search aims for",
  isWide: true,
  choices: ["", ...names],
  placeholder: "automatic",
  when: (values) => (values.auto || searches(values)) && values.task === task,
}));

export const MAIN_FIELDS = [
  param("auto", "Auto", "Chooses the scaling, kernel, C, gamma and feature weights, and scores the choice"),
  { name: "task", at: ["task"], title: "Task", choices: ["classification", "regression", "one_class"] },
  manual("kernel", "Kernel"),
  manual("scaling", "Scaling", "numeric or rank suits a table"),
  manual("C", "C", "Larger fits more closely", { when: unlessSearched("C", hasLabels) }),
  param("nu", "nu", "The share of rows to flag", { when: taskIs("one_class") }),
  manual("gamma", "gamma", "A number, scale or auto", { when: unlessSearched("gamma", hasGamma) }),
  manual("degree", "degree", "Of the polynomial", { when: kernelIs("poly") }),
  manual("coef0", "coef0", "The kernel's constant", { when: kernelIs("poly", "sigmoid") }),
  manual("epsilon", "epsilon", "Smaller errors are free", { when: taskIs("regression") }),
  manual("n_subsamples", "Sub-samples, k", "More is steadier"),
  manual("subsample_size", "Rows in each, m", "More sees finer detail"),
  { name: "test_fraction", at: ["test_fraction"], title: "Test fraction", hint: "Set aside for scoring", isManual: true },
  manual("refine", "Refine to the exact SVM", "In place of the mean rule: slower, and often more accurate"),
  {
    name: "search",
    title: "Search",
    hint: "Cross-validates a grid of values and keeps the best",
    isSwitch: true,
    isManual: true,
    when: hasLabels,
  },
  grid("C", "With commas between", searches),
  grid("gamma", "Empty keeps one value", (values) => searches(values) && hasGamma(values)),
  { name: "folds", at: ["search", "folds"], title: "Folds", when: searches },
  ...scorings,
];

export const MORE_FIELDS = [
  param("class_weight", "Class weights", 'balanced, or {"label": 5}', { isJson: true, when: taskIs("classification") }),
  param("positive_label", "Positive class", "Of precision, recall and threshold", {
    isText: true,
    placeholder: "the second",
    when: hasTwoClasses,
  }),
  param("threshold", "Threshold", "A probability, or a scoring such as f1", { when: hasTwoClasses }),
  param("missing", "Blanks and new values", "Are filled in, or an error", { placeholder: "automatic" }),
  param("max_time", "Time limit", "In seconds"),
  manual("tol", "tol", "Largest violation"),
  manual("gap", "gap", "Refinement stops here", { when: (values) => values.refine }),
  manual("pair_selection", "Pair selection", "How SMO chooses"),
  manual("subsamples_per_task", "Solves per task", "Of the Dask graph", { placeholder: "automatic" }),
  param("random_state", "Seed", "The same seed repeats a run", { placeholder: "random" }),
  manual("probability", "Calibrate probabilities", "Predictions then have one for each class", {
    when: taskIs("classification"),
  }),
];
