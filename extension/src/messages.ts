/** What the extension and its webview say to each other. */
import type { Place, Query } from "../../hooks/tensorsight/view/data.js";

export type { Answer, Failure, Place, Run } from "../../hooks/tensorsight/view/data.js";

/** The view has one request in flight at most, so an answer needs no id. */
export type FromPage = { type: "request"; query: Query } | { type: "open"; place: Place };
export type ToPage = { type: "answer"; json: string } | { type: "changed" };
