/** Compare: the menu that picks a second run or rank, and what the comparison found. */
import { createPicker, fill, html, whenChanged } from "./dom.js";
import { summaryOf } from "./feed.js";
import { placeLink } from "./findings.js";
import { integer } from "./format.js";

/** @import { Comparison, Host, Run } from "./data.js" */
/** @import { Feed } from "./feed.js" */

/** Only a host that lists its runs can be asked for a comparison. @param {Feed} feed @param {(run: Run) => string} label */
export function createComparePicker(feed, label) {
  const picker = createPicker("Compare", (value) =>
    feed.choose({ ...feed.choice, against: value ? JSON.parse(value) : undefined }),
  );
  const show = () => {
    const shown = summaryOf(feed.latest)?.run;
    const others = (shown ? (feed.latest?.runs ?? []) : []).flatMap((run) =>
      run.id === shown?.id
        ? run.ranks
            .filter((rank) => rank !== shown?.rank)
            .map((rank) => [JSON.stringify({ run: run.id, rank }), `Compare with rank ${rank}`])
        : [[JSON.stringify({ run: run.id }), `Compare with ${label(run)}`]],
    );
    const chosen = JSON.stringify(feed.choice.against);
    const isListed = others.some(([value]) => value === chosen);
    picker.show({ options: [["", "Compare…"], ...others], chosen: isListed ? chosen : "" });
  };
  return { element: picker.element, show };
}

/** @param {Host} host @param {(step: number) => void} seek */
export function createComparison(host, seek) {
  const element = html("section", { class: "ts-findings", "aria-label": "Comparison" });
  const rows = html("dl");
  const gist = html("summary");
  const more = html("details", {}, gist, rows); // made once, so that it stays open while a run goes on

  const render = whenChanged(
    (/** @type {Omit<Comparison, "curves">} */ { headline, details, step, place }) => {
      const button = html(
        "button",
        { class: "ts-link ts-seek", type: "button" },
        `show step ${integer(step ?? 0)}`,
      );
      button.addEventListener("click", () => seek(step ?? 0));
      fill(gist, details.find(([label]) => label === "first")?.[1] ?? "The two runs");
      fill(rows, ...details.flatMap(([label, text]) => [html("dt", {}, label), html("dd", {}, text)]));
      const title = html(
        "div",
        "ts-headline",
        html("strong", {}, headline),
        place && placeLink(place, host, false),
      );
      fill(
        element,
        html("div", "ts-finding ts-compared", step !== null && button, title, details.length > 0 && more),
      );
    },
  );

  /** @param {Comparison | undefined} found */
  const show = (found) => {
    element.hidden = !found;
    if (found)
      render({ headline: found.headline, details: found.details, step: found.step, place: found.place });
  };
  return { element, show };
}
