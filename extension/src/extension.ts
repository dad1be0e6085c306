/** The VS Code client. Everything about shapes and runs is the server's; this starts it and shows its answers. */
import * as vscode from "vscode";
import { registerLayers } from "./layers";
import { registerFirstNan } from "./nan";
import { showPythonError, watchPython } from "./python";
import { runScript } from "./run";
import { Server } from "./server";

let running: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const { registerCommand, executeCommand } = vscode.commands;
  const server = (running = new Server(context.extensionUri));
  void server.start();
  watchPython(context, () => void server.start());
  context.subscriptions.push(
    registerLayers(context.extensionUri, server),
    registerFirstNan(server),
    registerCommand("tensorsight.showLayers", () => executeCommand("tensorsight.layers.focus")),
    registerCommand("tensorsight.restart", () => server.start(true)),
    registerCommand("tensorsight.run", (script?: vscode.Uri) =>
      runScript(context.extensionUri, server, script).catch((error) => void showPythonError(error)),
    ),
  );
}

export function deactivate(): Promise<void> | undefined {
  return running?.stop();
}
