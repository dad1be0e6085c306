/** Runs in a webview: hosts the shared tensor viewer. */
import { mount } from "../../hooks/tensorsight/view/tensor.js";
import type { FromViewer, Question, ToViewer } from "./messages";

declare function acquireVsCodeApi(): { postMessage(message: FromViewer): void };

const extension = acquireVsCodeApi();
let viewer: ReturnType<typeof mount> | undefined;
/** The viewer has one question in flight at most. */
let waiting: { id: number; deliver(answer: object): void } | undefined;

const ask = (question: Question) =>
  new Promise((deliver) => {
    waiting = { id: Math.random(), deliver };
    extension.postMessage({ type: "question", id: waiting.id, question });
  });

window.addEventListener("message", ({ data }: MessageEvent<ToViewer>) => {
  if (data.type === "answer" && data.id === waiting?.id) waiting.deliver(data.answer);
  else if (data.type === "refresh") (viewer ??= mount(document.body, { name: data.name, ask })).refresh();
});
extension.postMessage({ type: "ready" });
