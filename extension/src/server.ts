/** Owns the language server's process. Starts and stops are queued, so there is never more than one. */
import * as vscode from "vscode";
import { LanguageClient, State } from "vscode-languageclient/node";
import { serverPython, showPythonError, userPython } from "./python";

export class Server {
  private readonly changed = new vscode.EventEmitter<void>();
  /** Fires when a run has something new, and when a server has started. */
  readonly onRunChanged = this.changed.event;

  /** A hover from a paused program. It takes the place of the inferred one. */
  liveHover?: (document: vscode.TextDocument, position: vscode.Position) => Promise<vscode.Hover | undefined>;

  private readonly output = vscode.window.createOutputChannel("tensorsight", { log: true });
  private client?: LanguageClient;
  private python?: string;
  private queue: Promise<void> = Promise.resolve();

  constructor(private readonly extension: vscode.Uri) {}

  /** Starts a server for the user's interpreter. One that already serves it is kept, unless `force` is set. */
  start(force = false): Promise<void> {
    return this.enqueue(async () => {
      // A wrong setting is reported, but need not cost the hovers.
      const python = await userPython().catch((error) => void showPythonError(error));
      if (!force && this.client && python === this.python) return;
      await this.stopClient();
      this.python = python;
      this.client = this.createClient(await serverPython(python));
      await this.client.start();
    });
  }

  stop(): Promise<void> {
    return this.enqueue(() => this.stopClient());
  }

  async request<T>(method: string, params: object = {}): Promise<T> {
    await this.queue;
    if (!this.client?.isRunning())
      throw new Error("The server is not running: see tensorsight in the Output panel.");
    return this.client.sendRequest<T>(`tensorsight/${method}`, params);
  }

  warn(error: unknown): void {
    this.output.warn(String(error));
  }

  private enqueue(task: () => Promise<void>): Promise<void> {
    this.queue = this.queue.then(task).catch((error) => {
      this.output.error(error);
      void showPythonError(error);
    });
    return this.queue;
  }

  private async stopClient(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    await client?.dispose().catch((error) => this.output.warn(`Stopping the server: ${error}`));
  }

  private createClient(command: string): LanguageClient {
    this.output.info(`The server runs on ${command}; packages are read from ${this.python ?? command}`);
    const launcher = vscode.Uri.joinPath(this.extension, "launch", "serve.py").fsPath;
    const client = new LanguageClient(
      "tensorsight",
      { command, args: ["-I", "-S", launcher], options: { cwd: this.extension.fsPath } },
      {
        documentSelector: [
          { scheme: "file", language: "python" },
          { scheme: "untitled", language: "python" },
          { notebook: "*", language: "python" },
        ],
        initializationOptions: { python: this.python },
        outputChannel: this.output,
        middleware: {
          provideHover: async (document, position, token, next) =>
            (await this.liveHover?.(document, position)) ?? next(document, position, token),
        },
      },
    );
    client.onNotification("tensorsight/runChanged", () => this.changed.fire());
    client.onDidChangeState(({ newState }) => newState === State.Running && this.changed.fire());
    return client;
  }
}
