/** Runs in the webview: hosts the shared layer view. */
import { mount } from "../../hooks/tensorsight/view/view.js";
import type { Answer, FromPage, ToPage } from "./messages";

declare function acquireVsCodeApi(): { postMessage(message: FromPage): void };

const extension = acquireVsCodeApi();
/** The view has one request in flight at most. */
let waiting: { id: number; deliver(answer: Answer): void } | undefined;

const view = mount(document.body, {
  request: (query) =>
    new Promise((deliver) => {
      waiting = { id: Math.random(), deliver };
      extension.postMessage({ type: "request", id: waiting.id, query });
    }),
  open: (place) => extension.postMessage({ type: "open", place }),
  howToStart: [["Above a Python file", "Run with tensorsight"]],
});

window.addEventListener("message", ({ data }: MessageEvent<ToPage>) => {
  if (data.type === "answer" && data.id === waiting?.id) waiting.deliver(JSON.parse(data.json));
  else if (data.type === "changed") view.refresh();
  else if (data.type === "latest") view.showLatest();
});
view.refresh();
