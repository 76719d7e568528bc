// The fields of the training form. Defaults and choices come from the server's own description of its parameters.
// `at` is the value's place in a job request, and `when` says whether it applies, given the form's values by name
// and the data set. A field that `isManual` is hidden, and so left out, while auto is on. One that
// `isAboutLabel` is emptied when another label is picked. `usual` says what an empty menu means for a data set.

import { TASKS } from "../format.js";

const kernelIs =
  (...names) =>
  (values) =>
    names.includes(values.kernel);
const taskIs = (name) => (values) => values.task === name;
const hasGamma = kernelIs("rbf", "exponential", "poly", "sigmoid");
const hasLabels = (values) => values.task !== "one_class";
const hasTwoClasses = (values, dataset) => values.task === "classification" && dataset.classes?.length === 2;
const usesNu = (values) => !hasLabels(values) || (values.formulation === "nu" && !values.auto);
const hasC = (values) => values.task === "regression" || !usesNu(values);
const searches = (values) => values.search && hasLabels(values) && !values.auto;
const unlessSearched = (name, applies) => (values) =>
  applies(values) && !(searches(values) && values[`${name}_values`]);

const param = (name, hint, more) => ({ name, at: ["params", name], hint, ...more });
const manual = (name, hint, more) => param(name, hint, { isManual: true, ...more });
const own = (name, hint, more) => ({ name, at: [name], hint, ...more });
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
  choices: () => ["", ...names],
  placeholder: "automatic",
  when: (values) => (values.auto || searches(values)) && values.task === task,
}));

export const FIRST_FIELDS = [
  own("task", null, {
    choices: () => ["", ...Object.keys(TASKS)],
    usual: (dataset) => `${TASKS[dataset.task ?? "classification"]} (found)`,
    isAboutLabel: true,
  }),
  param("positive_label", "The one to find", {
    isText: true,
    isAboutLabel: true,
    choices: (dataset) => ["", ...(dataset.classes?.length === 2 ? dataset.classes.map(String) : [])],
    usual: (dataset) => `${dataset.classes?.[1]} (the second)`,
    when: hasTwoClasses,
  }),
  own("name", "To find the model by", { isText: true, placeholder: "optional" }),
  own("tags", "With commas between", { isList: true, isText: true, placeholder: "optional" }),
];

export const MAIN_FIELDS = [
  param("auto", "Chooses the scaling, kernel, C, gamma and column weights. Untick it to set them yourself"),
  manual("kernel"),
  manual("scaling", "numeric or rank suits a table"),
  manual("C", "Larger fits more closely", { when: unlessSearched("C", hasC) }),
  param("nu", "The share of rows to flag, or to let past the margin", { when: usesNu }),
  manual("gamma", "A number, scale or auto", { when: unlessSearched("gamma", hasGamma) }),
  manual("degree", "Of the polynomial", { when: kernelIs("poly") }),
  manual("coef0", "The kernel's constant", { when: kernelIs("poly", "sigmoid") }),
  manual("epsilon", "Smaller errors are free", { when: (values) => values.task === "regression" && !usesNu(values) }),
  manual("n_subsamples", "More is steadier"),
  manual("subsample_size", "More sees finer detail"),
  own("test_fraction", "Set aside for scoring", { isManual: true }),
  manual("refine", "In place of the mean rule: slower, and often more accurate"),
  {
    name: "search",
    hint: "Cross-validates a grid of values and keeps the best",
    isSwitch: true,
    isManual: true,
    when: hasLabels,
  },
  grid("C", "With commas between", (values) => searches(values) && hasC(values)),
  grid("gamma", "Empty keeps one value", (values) => searches(values) && hasGamma(values)),
  { name: "folds", at: ["search", "folds"], when: searches },
];

export const MORE_FIELDS = [
  ...scorings,
  param("class_weight", 'balanced, or {"label": 5}', {
    isJson: true,
    isAboutLabel: true,
    when: taskIs("classification"),
  }),
  param("threshold", "A probability, or a scoring such as f1", { when: hasTwoClasses }),
  param("missing", "Are filled in, or an error", { placeholder: "automatic" }),
  param("max_time", "In seconds"),
  manual("formulation", "nu replaces C, or in a regression epsilon", { when: hasLabels }),
  manual("max_steps", "Of SMO, for each problem", { placeholder: "no limit" }),
  param("max_vectors", "For a small, quick model", { when: hasLabels, placeholder: "no limit" }),
  manual("tol", "Largest violation"),
  manual("gap", "Refining or refitting stops here", { when: (values) => values.refine || values.max_vectors }),
  manual("pair_selection", "How SMO chooses"),
  manual("subsamples_per_task", "Of the Dask graph", { placeholder: "automatic" }),
  param("random_state", "One seed holds out the same rows", { placeholder: "random" }),
  manual("probability", "Predictions then have one for each class", {
    when: taskIs("classification"),
  }),
];
