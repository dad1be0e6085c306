/** The Layers panel. It only relays: the page asks for what it wants, and is told when there is news. */
import * as vscode from "vscode";
import type { FromPage, ToPage } from "./messages";
import { loadPage } from "./page";
import { openPlace } from "./places";
import type { Server } from "./server";

export class Layers implements vscode.WebviewViewProvider {
  private view?: vscode.WebviewView;
  private picked?: string;

  constructor(
    private readonly extension: vscode.Uri,
    private readonly server: Server,
  ) {}

  register(): vscode.Disposable {
    // Retained, so that the filter, the folds and a pause survive a look at the terminal.
    const webviewOptions = { retainContextWhenHidden: true };
    return vscode.window.registerWebviewViewProvider("tensorsight.layers", this, { webviewOptions });
  }

  /** The run that the user has picked, while the panel shows it. */
  get pickedRun(): string | undefined {
    return this.view?.visible ? this.picked : undefined;
  }

  showLatest(): void {
    this.post({ type: "latest" });
  }

  resolveWebviewView(view: vscode.WebviewView): void {
    this.view = view;
    const notify = () => view.visible && this.post({ type: "changed" });
    const listeners = vscode.Disposable.from(
      this.server.onRunChanged(notify),
      view.onDidChangeVisibility(notify),
      view.webview.onDidReceiveMessage((message: FromPage) => this.relay(message)),
    );
    view.onDidDispose(() => {
      listeners.dispose();
      if (this.view === view) this.view = this.picked = undefined;
    });
    loadPage(view.webview, this.extension, "webview");
  }

  private async relay(message: FromPage): Promise<void> {
    if (message.type === "open") return openPlace(message.place);
    // A request for a step names its run even when none is picked.
    if (message.query.step === undefined) this.picked = message.query.run;
    const json = await this.server
      .request<string>("view", message.query)
      .catch((error: Error) => JSON.stringify({ error: error.message }));
    this.post({ type: "answer", id: message.id, json });
  }

  private post(message: ToPage): void {
    void this.view?.webview.postMessage(message);
  }
}
