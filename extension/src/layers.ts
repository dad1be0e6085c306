/** The Layers panel. It only relays: the page asks for what it wants, and is told when there is news. */
import * as vscode from "vscode";
import type { FromPage, ToPage } from "./messages";
import { openPlace } from "./places";
import type { Server } from "./server";

function page(webview: vscode.Webview, assets: vscode.Uri): string {
  const address = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(assets, name));
  const policy = `default-src 'none'; script-src ${webview.cspSource}; style-src ${webview.cspSource}; base-uri 'none'`;
  return `<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<link rel="stylesheet" href="${address("webview.css")}">
</head>
<body><script src="${address("webview.js")}"></script></body>
</html>`;
}

export function registerLayers(extension: vscode.Uri, server: Server): vscode.Disposable {
  const assets = vscode.Uri.joinPath(extension, "dist");

  function resolveWebviewView(view: vscode.WebviewView): void {
    const { webview } = view;
    const post = (message: ToPage) => webview.postMessage(message);
    const notify = () => view.visible && post({ type: "changed" });
    const listeners = vscode.Disposable.from(
      server.onRunChanged(notify),
      view.onDidChangeVisibility(notify),
      webview.onDidReceiveMessage(async (message: FromPage) => {
        if (message.type === "open") return openPlace(message.place);
        const json = await server
          .request<string>("view", message.query)
          .catch((error: Error) => JSON.stringify({ error: error.message }));
        await post({ type: "answer", id: message.id, json });
      }),
    );
    view.onDidDispose(() => listeners.dispose());
    webview.options = { enableScripts: true, enableForms: false, localResourceRoots: [assets] };
    webview.html = page(webview, assets);
  }

  // Retained, so that the filter, the folds and a pause survive a look at the terminal.
  const webviewOptions = { retainContextWhenHidden: true };
  return vscode.window.registerWebviewViewProvider(
    "tensorsight.layers",
    { resolveWebviewView },
    { webviewOptions },
  );
}
