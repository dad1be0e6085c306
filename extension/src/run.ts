/** "Run with tensorsight": a process made from an argument list, so no shell ever reads the script's name. */
import * as path from "node:path";
import * as vscode from "vscode";
import type { Run } from "./messages";
import { userPython } from "./python";
import type { Server } from "./server";

/** The terminal stays in front until a step is done, so an early error is not hidden. */
async function showLayersOnceTraining(execution: vscode.TaskExecution, server: Server): Promise<void> {
  const runs = () => server.request<Run[]>("runs").catch(() => []);
  const earlier = new Set((await runs()).map(({ id }) => id));
  let waiting = true;
  const stop = () => {
    waiting = false;
    listeners.dispose();
  };
  const listeners = vscode.Disposable.from(
    vscode.tasks.onDidEndTask((event) => event.execution === execution && stop()),
    server.onRunChanged(async () => {
      if (!(await runs()).some(({ id, steps }) => steps > 0 && !earlier.has(id)) || !waiting) return;
      stop();
      await vscode.commands.executeCommand("tensorsight.layers.focus", { preserveFocus: true });
    }),
  );
}

export async function runScript(extension: vscode.Uri, server: Server, script?: vscode.Uri): Promise<void> {
  script ??= vscode.window.activeTextEditor?.document.uri;
  if (!vscode.workspace.isTrusted) throw new Error("Running a script needs a trusted workspace.");
  if (script?.scheme !== "file") throw new Error("Open a saved Python file to run it.");
  const folder = vscode.workspace.getWorkspaceFolder(script);
  const python = await userPython(folder?.uri);
  if (!python) throw new Error("No Python was found on PATH.");
  await vscode.workspace.saveAll(false);

  const launcher = vscode.Uri.joinPath(extension, "launch", "watch.py").fsPath;
  // Tasks expand ${...} in their arguments; the launcher undoes this encoding.
  const argument = script.fsPath.replace(/[%$]/g, encodeURIComponent);
  const task = new vscode.Task(
    { type: "tensorsight", script: argument },
    folder ?? vscode.TaskScope.Workspace,
    path.basename(argument),
    "tensorsight",
    // The server looks for runs in the workspace, so a script from elsewhere starts there too.
    new vscode.ProcessExecution(
      python,
      [launcher, argument],
      vscode.workspace.workspaceFolders ? {} : { cwd: path.dirname(argument) },
    ),
    [],
  );
  task.presentationOptions = { echo: false, clear: true, showReuseMessage: false };
  await showLayersOnceTraining(await vscode.tasks.executeTask(task), server);
}
