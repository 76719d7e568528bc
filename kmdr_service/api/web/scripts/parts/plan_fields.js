// The fields of the training form. Defaults and choices come from the server's own description of its parameters.
// `at` is the value's place in a job request, and `when` says whether it applies, given the form's values by name.

const kernelIs =
  (...names) =>
  (values) =>
    names.includes(values.kernel);
const taskIs = (name) => (values) => values.task === name;
const hasGamma = kernelIs("rbf", "exponential", "poly", "sigmoid");
const hasLabels = (values) => values.task !== "one_class";
const searches = (values) => values.search && hasLabels(values);
const unlessSearched = (name, applies) => (values) =>
  applies(values) && !(searches(values) && values[`${name}_values`]);

const param = (name, title, hint, more) => ({ name, at: ["params", name], title, hint, ...more });
const grid = (name, hint, when) => ({
  name: `${name}_values`,
  at: ["search", "grid", name],
  title: `Values of ${name}`,
  hint,
  isList: true,
  when,
});

export const MAIN_FIELDS = [
  { name: "task", at: ["task"], title: "Task", choices: ["classification", "regression", "one_class"] },
  param("kernel", "Kernel"),
  param("scaling", "Scaling", "numeric or rank suits a table"),
  param("C", "C", "Larger fits more closely", { when: unlessSearched("C", hasLabels) }),
  param("nu", "nu", "The share of rows to flag", { when: taskIs("one_class") }),
  param("gamma", "gamma", "A number, scale or auto", { when: unlessSearched("gamma", hasGamma) }),
  param("degree", "degree", "Of the polynomial", { when: kernelIs("poly") }),
  param("coef0", "coef0", "The kernel's constant", { when: kernelIs("poly", "sigmoid") }),
  param("epsilon", "epsilon", "Smaller errors are free", { when: taskIs("regression") }),
  param("n_subsamples", "Sub-samples, k", "More is steadier"),
  param("subsample_size", "Rows in each, m", "More sees finer detail"),
  { name: "test_fraction", at: ["test_fraction"], title: "Test fraction", hint: "Set aside for scoring" },
  param("refine", "Refine to the exact SVM", "In place of the mean rule: slower, and often more accurate"),
  {
    name: "search",
    title: "Search",
    hint: "Cross-validates a grid of values and keeps the best",
    isSwitch: true,
    when: hasLabels,
  },
  grid("C", "With commas between", searches),
  grid("gamma", "Empty keeps one value", (values) => searches(values) && hasGamma(values)),
  { name: "folds", at: ["search", "folds"], title: "Folds", when: searches },
  {
    name: "scoring",
    at: ["search", "scoring"],
    title: "Scoring",
    isWide: true,
    choices: ["balanced_accuracy", "accuracy", "f1", "auc"],
    when: (values) => searches(values) && values.task === "classification",
  },
  {
    name: "regression_scoring",
    at: ["search", "scoring"],
    title: "Scoring",
    choices: ["rmse", "mae", "r2"],
    when: (values) => searches(values) && values.task === "regression",
  },
];

export const MORE_FIELDS = [
  param("class_weight", "Class weights", 'balanced, or {"label": 5}', { isJson: true, when: taskIs("classification") }),
  param("missing", "Blanks and new values", "Are filled in, or an error", { placeholder: "automatic" }),
  param("max_time", "Time limit", "In seconds"),
  param("tol", "tol", "Largest violation"),
  param("gap", "gap", "Refinement stops here", { when: (values) => values.refine }),
  param("pair_selection", "Pair selection", "How SMO chooses"),
  param("subsamples_per_task", "Solves per task", "Of the Dask graph", { placeholder: "automatic" }),
  param("random_state", "Seed", "The same seed repeats a run", { placeholder: "random" }),
  param("probability", "Calibrate probabilities", "Predictions then have one for each class", {
    when: taskIs("classification"),
  }),
];
