/** "Run with tensorsight": a process made from an argument list, so no shell ever reads the script's name. */
import * as path from "node:path";
import * as vscode from "vscode";
import { instructions, launcher, type Arguments } from "./launch";
import type { Run } from "./messages";
import { pythonCommand } from "./python";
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

export async function runScript(
  extension: vscode.Uri,
  server: Server,
  script: vscode.Uri,
  typed: Arguments,
): Promise<void> {
  const folder = vscode.workspace.getWorkspaceFolder(script);
  const [program, ...leading] = await pythonCommand(folder?.uri);
  await vscode.workspace.saveAll(false);

  const inert = script.fsPath.replace(/[%$]/g, encodeURIComponent); // tasks expand ${...}
  const task = new vscode.Task(
    { type: "tensorsight", script: inert },
    folder ?? vscode.TaskScope.Workspace,
    path.basename(inert),
    "tensorsight",
    new vscode.ProcessExecution(program, [...leading, launcher(extension)], {
      env: instructions(["--", script.fsPath], typed),
      // The server looks for runs in the workspace, so a script from elsewhere starts there too.
      ...(vscode.workspace.workspaceFolders ? {} : { cwd: path.dirname(inert) }),
    }),
    [],
  );
  task.presentationOptions = { echo: false, clear: true, showReuseMessage: false };
  await showLayersOnceTraining(await vscode.tasks.executeTask(task), server);
}
