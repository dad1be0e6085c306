/** What went wrong, worst first, above the layers. */
import { fill, html, whenChanged } from "./dom.js";
import { integer } from "./format.js";

/** @import { Failure, Finding, Host, Place, Summary } from "./data.js" */
/** @import { Child } from "./dom.js" */

/** @type {Record<string, string>} The details that show without a click. */
const ADVICE = { cause: "Cause", fix: "Fix" };
const GIST = 3; // how many other details do, where there is no advice

/**
 * A place's label and line of code, with the best way there that the host has.
 * @param {Place} place
 * @param {Host} host
 */
export function placeLink(place, { open, link }, withCode = true) {
  const href = link?.(place);
  const title = `${place.file}:${place.line}`;
  const label = open
    ? html("button", { class: "ts-link", type: "button", title }, place.label)
    : href
      ? html("a", { class: "ts-link", href, title }, place.label)
      : html("span", { title }, place.label);
  label.addEventListener("click", () => open?.(place));
  return html("span", "ts-place", label, withCode && place.code && html("code", {}, place.code));
}

/** @param {Host} host @param {(step: number) => void} seek */
export function createFindings(host, seek) {
  const element = html("section", { class: "ts-findings", "aria-label": "Findings", "aria-live": "polite" });

  /** @param {string} style @param {number} step @param {Child[]} headline @param {Child} more */
  const card = (style, step, headline, more) => {
    const button = html("button", { class: "ts-link ts-seek", type: "button" }, `show step ${integer(step)}`);
    button.addEventListener("click", () => seek(step));
    return html("div", style, button, html("div", "ts-headline", ...headline), more);
  };

  /** @param {Failure} failure @param {string} suffix */
  const failureCard = ({ headline, details, place, step, mentions = [] }, suffix) => {
    const unlinked = [...mentions];
    /** @param {string} text */
    const withLink = (text) => {
      const at = unlinked.length ? text.lastIndexOf(unlinked[0].label) : -1;
      const place = at < 0 ? undefined : unlinked.shift();
      if (!place) return [text];
      return [text.slice(0, at), placeLink(place, host, false), text.slice(at + place.label.length)];
    };
    const advice = details
      .filter(([label]) => label in ADVICE)
      .map(([label, text]) => `${ADVICE[label]}: ${text.replace(/(?<![.!?])$/, ".")}`);
    const facts = details.filter(([label]) => !(label in ADVICE));
    const gist = facts
      .slice(0, GIST)
      .map(([, text]) => text)
      .join(" · ");
    const rows = facts.flatMap(([label, text]) => [
      html("dt", {}, label),
      html("dd", {}, html("code", {}, ...withLink(text))),
    ]);
    const more = facts.length
      ? html("details", {}, html("summary", {}, advice.join(" ") || gist), html("dl", {}, ...rows))
      : advice.length > 0 && html("p", {}, advice.join(" "));
    const title = [html("strong", {}, `✕ ${headline}${suffix}`), place && placeLink(place, host)];
    return card("ts-finding ts-error", step, title, more);
  };

  /** @param {Finding} finding */
  const findingCard = ({ code, message, evidence = {}, fix, place, step }) => {
    const words = html("span", { title: code }, html("strong", {}, "⚠\ufe0e "), message);
    const gist = fix ? `${ADVICE.fix}: ${fix}` : "";
    const rows = Object.entries(evidence).flatMap(([label, text]) => [
      html("dt", {}, label),
      html("dd", {}, text),
    ]);
    const advice = rows.length
      ? html("details", {}, html("summary", {}, gist), html("dl", {}, ...rows))
      : gist && html("p", "ts-dim", gist);
    return card("ts-finding", step, [words, place && placeLink(place, host, false)], advice);
  };

  const render = whenChanged(
    (
      /** @type {Pick<Summary, "nan" | "later_nans" | "crash" | "findings"> & {ranks: number, damaged: number}} */ content,
    ) => {
      const { nan, later_nans: later, crash, findings, ranks, damaged } = content;
      fill(
        element,
        ...(nan ? [nan, ...later] : []).map((one) =>
          failureCard(one, ranks > 1 ? ` (rank ${one.rank ?? 0})` : ""),
        ),
        crash && failureCard(crash, ""),
        ...findings.map(findingCard),
        damaged > 0 && html("div", "ts-finding", `Damaged lines skipped in this trace: ${integer(damaged)}.`),
      );
    },
  );

  /** @param {Summary} summary */
  const show = ({ nan, later_nans, crash, findings, run }) =>
    render({ nan, later_nans, crash, findings, ranks: run.ranks.length, damaged: run.damaged });
  return { element, show };
}
