// What a model of two classes would do at another threshold, and a copy of it that does so.

import { actionButton } from "../activity.js";
import { path, post } from "../api.js";
import { fill, h, set } from "../dom.js";
import { count, MEASURES, percent, plural } from "../format.js";
import { go } from "../routes.js";
import { card, stats } from "./blocks.js";
import { field } from "./fields.js";

/** `atLeast[class][n]` is the amount of that class with a probability of n % or more. */
function outcomes(atLeast, positive, hundredths) {
  const [own, other] = [atLeast[positive], atLeast[1 - positive]];
  const [found, mistaken] = [own[hundredths], other[hundredths]];
  return { found, missed: own[0] - found, mistaken, rejected: other[0] - mistaken };
}

function measures({ found, missed, mistaken, rejected }) {
  const share = (part, rest) => (part + rest ? part / (part + rest) : null);
  return [
    ["Precision", percent(share(found, mistaken))],
    ["Recall", percent(share(found, missed))],
    ["F1", MEASURES.f1.write(share(2 * found, missed + mistaken))],
    ["Accuracy", percent(share(found + rejected, missed + mistaken))],
  ];
}

/** `rows` says which rows the `evaluation` is of. `model` is null if it has been deleted. */
export function thresholdCard({ thresholds, classes, positive_label: label }, rows, model) {
  const value = Math.round(100 * (model?.threshold ?? 0.5));
  const slider = h("input", set({ type: "range", min: 1, max: 99, value, input: show }));
  const [figures, messages] = [h("div.stack"), h("div.stack")];
  const sliderField = field(`Predict ${label} from a probability of`, slider);
  const shown = sliderField.firstChild.appendChild(h("b"));

  function show() {
    const at = (amounts) => outcomes(amounts, classes.indexOf(label), slider.valueAsNumber);
    const { found, missed, mistaken } = at(thresholds.rows);
    slider.ariaValueText = shown.textContent = ` ${slider.value}%`;
    fill(
      figures,
      stats(measures(at(thresholds.weights ?? thresholds.rows))),
      h("p", `Finds ${count(found)} of ${count(found + missed)}, with ${plural(mistaken, "false alarm")}.`),
    );
  }

  const saveCopy = async () =>
    go("models", (await post(path("models", model.id, "copy"), { threshold: slider.value / 100 })).id);
  show();
  const copy =
    model?.has_probabilities && h("div.row", actionButton("Save a copy with this threshold", messages, saveCopy));
  return card("Threshold", rows, sliderField, figures, copy, messages);
}
