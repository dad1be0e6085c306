/** What the extension and its webviews say to each other. */
import type { Place, Query } from "../../hooks/tensorsight/view/data.js";
import type { Question } from "../../hooks/tensorsight/view/tensor_data.js";

export type { Answer, Failure, Place, Run } from "../../hooks/tensorsight/view/data.js";

/** An answer repeats its request's `id`: a page that is loaded anew may get one that was meant for the last. */
export type FromPage = { type: "request"; id: number; query: Query } | { type: "open"; place: Place };
export type ToPage = { type: "answer"; id: number; json: string } | { type: "changed" } | { type: "latest" };

export type { Question };
export type FromViewer = { type: "ready" } | { type: "question"; id: number; question: Question };
export type ToViewer = { type: "refresh"; name: string } | { type: "answer"; id: number; answer: object };
