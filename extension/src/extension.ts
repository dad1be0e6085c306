/** The VS Code client. Everything about shapes and runs is the server's; this starts it and shows its answers. */
import * as vscode from "vscode";
import { debugScript, registerDebugging } from "./debug";
import { RememberedArguments, savedScript, type Arguments } from "./launch";
import { Layers } from "./layers";
import { registerFirstNan } from "./nan";
import { Paused } from "./paused";
import { showPythonError, watchPython } from "./python";
import { runScript } from "./run";
import { Server } from "./server";
import { registerTensors } from "./tensors";
import { registerValues } from "./values";

let running: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const { registerCommand, executeCommand } = vscode.commands;
  const extension = context.extensionUri;
  const server = (running = new Server(extension));
  const [layers, paused] = [new Layers(extension, server), new Paused(server)];
  const remembered = new RememberedArguments(context.workspaceState);
  void server.start();
  watchPython(context, () => void server.start());

  const run = (script: vscode.Uri, typed: Arguments) => {
    layers.showLatest();
    return runScript(extension, server, script, typed);
  };
  /** A command that starts a script, after asking for a part of its arguments if one is named. */
  const starting = (start: typeof run, part?: keyof Arguments) => async (chosen?: vscode.Uri) => {
    try {
      const script = savedScript(chosen);
      if (!part || (await remembered.edit(script, part))) await start(script, remembered.of(script));
    } catch (error) {
      void showPythonError(error);
    }
  };

  context.subscriptions.push(
    paused,
    layers.register(),
    registerFirstNan(server, layers),
    registerValues(paused, server),
    registerTensors(extension, paused),
    registerDebugging(extension, () => layers.showLatest()),
    registerCommand("tensorsight.showLayers", () => executeCommand("tensorsight.layers.focus")),
    registerCommand("tensorsight.restart", () => server.start(true)),
    registerCommand("tensorsight.run", starting(run)),
    registerCommand("tensorsight.runWithArguments", starting(run, "script")),
    registerCommand("tensorsight.runWithTorchrun", starting(run, "torchrun")),
    registerCommand("tensorsight.debug", starting(debugScript.bind(null, extension))),
  );
}

export function deactivate(): Promise<void> | undefined {
  return running?.stop();
}
