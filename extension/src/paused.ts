/** The frame that debugpy has paused. The server writes the expressions and reads their values; this relays. */
import * as vscode from "vscode";
import type { Server } from "./server";

/** The last two are the Jupyter extension's, which talk to the debugpy inside a kernel. */
const TYPES = ["debugpy", "python", "Python Kernel Debug Adapter", "Python Interactive Window Debug Adapter"];
const RESUMES = ["continue", "next", "stepIn", "stepOut"];

export interface Frame {
  session: vscode.DebugSession;
  id: number;
  uri: vscode.Uri;
  /** From 0. */
  line: number;
}

interface StackFrame {
  id: number;
  line: number;
  source?: { path?: string };
}

/** In a remote window, a reply has been through the window's own side, where a file has another scheme. */
function uriOf(source: string): vscode.Uri {
  if (source.startsWith("vscode-remote:")) return vscode.Uri.file(vscode.Uri.parse(source).path);
  return source.startsWith("vscode-notebook-cell:") ? vscode.Uri.parse(source) : vscode.Uri.file(source);
}

export class Paused implements vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<void>();
  /** Fires when the program stops, goes on or ends, and when another frame is chosen. */
  readonly onChanged = this.changed.event;

  private readonly running = new Set<string>();
  /** For each session, the files whose text is no longer what it runs. */
  private readonly edited = new Map<string, Set<string>>();
  private readonly listeners: vscode.Disposable;

  constructor(private readonly server: Server) {
    const createDebugAdapterTracker = (session: vscode.DebugSession) => this.track(session);
    this.listeners = vscode.Disposable.from(
      ...TYPES.map((type) =>
        vscode.debug.registerDebugAdapterTrackerFactory(type, { createDebugAdapterTracker }),
      ),
      vscode.debug.onDidChangeActiveStackItem(() => this.changed.fire()),
      vscode.debug.onDidTerminateDebugSession(({ id }) => {
        this.running.delete(id);
        this.edited.delete(id);
        this.changed.fire();
      }),
      vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
        if (contentChanges.length)
          for (const files of this.edited.values()) files.add(document.uri.toString());
      }),
    );
  }

  dispose(): void {
    this.listeners.dispose();
  }

  /** The one that is chosen in the Call Stack view. */
  async frame(): Promise<Frame | undefined> {
    // Inline values are asked for just before we hear of the chosen frame. After a round trip we have.
    await vscode.commands.executeCommand("noop").then(undefined, () => undefined);
    const item = vscode.debug.activeStackItem;
    if (!(item instanceof vscode.DebugStackFrame)) return undefined;
    const { session, threadId } = item;
    if (!TYPES.includes(session.type) || this.running.has(session.id)) return undefined;
    const stack = await session.customRequest("stackTrace", { threadId }).then(undefined, () => undefined);
    const found = (stack?.stackFrames as StackFrame[])?.find((frame) => frame.id === item.frameId);
    if (!found) return undefined;
    return { session, id: found.id, uri: uriOf(found.source?.path ?? ""), line: found.line - 1 };
  }

  /** See lsp/paused.py. */
  async ask<T>({ session, id, uri, line }: Frame, request: object): Promise<T | null> {
    const isEdited = this.edited.get(session.id)?.has(uri.toString());
    for (let answer: string | undefined; ;) {
      const json = JSON.stringify({ ...request, uri: uri.toString(), line, isEdited, answer });
      const reply = JSON.parse(await this.server.request<string>("paused", { json }));
      if (!reply.evaluate) return reply.result;
      if (this.running.has(session.id)) throw new Error("The program is running.");
      // In this context debugpy cuts no value short.
      const form = { frameId: id, context: "clipboard", format: { rawString: true } };
      const value = await session.customRequest("evaluate", { expression: reply.evaluate, ...form });
      if (value.type !== "str") throw new Error(`The program could not be asked: ${value.result}`);
      answer = value.result;
    }
  }

  private track({ id }: vscode.DebugSession): vscode.DebugAdapterTracker {
    this.edited.set(id, new Set());
    return {
      onWillReceiveMessage: ({ command }) => RESUMES.includes(command) && this.running.add(id),
      onDidSendMessage: ({ event, command, success }) => {
        if (event === "stopped" || (RESUMES.includes(command) && !success)) this.running.delete(id);
        if (event === "stopped" || event === "continued") this.changed.fire();
      },
    };
  }
}
