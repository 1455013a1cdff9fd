// The profile and language selectors.

import { createElement, getElement } from "./dom.js";
import { formatInteger } from "./format.js";

const bitRates = new Map(); // in bit/s, by profile name

export const getBitRate = (profileName) => bitRates.get(profileName);

export const getSelectedOptions = () => ({
  profile: getElement("profiles").querySelector(":checked").value,
  language: getElement("language").value,
});

/** The first of `profiles` is the default. */
export function renderOptions({ profiles, languages }) {
  for (const { name, bits_per_second: bitRate } of profiles.toSorted((a, b) => b.bits_per_second - a.bits_per_second)) {
    bitRates.set(name, bitRate);
    getElement("profiles").append(
      createElement(
        "label",
        { className: "profile" },
        createElement("input", { type: "radio", name: "profile", value: name, checked: name === profiles[0].name }),
        createElement("b", {}, name),
        createElement("span", { className: "muted" }, `${formatInteger(bitRate)} bit/s`),
      ),
    );
  }
  const languageNames = new Intl.DisplayNames("en", { type: "language" });
  const options = languages.map((code) => new Option(languageNames.of(code), code));
  getElement("language").append(...options.sort((a, b) => a.text.localeCompare(b.text)));
  getElement("language-row").hidden = !options.length;
}
