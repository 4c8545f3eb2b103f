// An error with its traceback.

import { h } from "./dom.js";
import { errorText } from "./lists.js";
import { value } from "./parts.js";

export const failure = (error, traceback) => [
  h("pre.problem", errorText(error)),
  traceback?.text && h("details.traceback", h("summary", "Traceback"), value(traceback)),
];
