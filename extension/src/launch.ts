/** How a script is started: its remembered arguments, and what launch/watch.py is told. */
import * as path from "node:path";
import * as vscode from "vscode";

/** Both are text as typed. Without `torchrun`, the script runs in one process. */
export interface Arguments {
  script?: string;
  torchrun?: string;
}

const PROMPTS = {
  script: { title: "Arguments of", prompt: "Quotes group words. Nothing is expanded.", example: "" },
  torchrun: {
    title: "torchrun's options for",
    prompt: "Leave it empty to run in one process.",
    example: "--standalone --nproc-per-node 2",
  },
};

export const launcher = (extension: vscode.Uri) =>
  vscode.Uri.joinPath(extension, "launch", "watch.py").fsPath;

/** For the launcher's environment. Percent-encoded, since VS Code would expand a `${...}` in it. */
export const instructions = (command: string[], typed: Arguments = {}) => ({
  TENSORSIGHT_LAUNCH: encodeURIComponent(JSON.stringify({ command, ...typed })),
});

export function savedScript(script = vscode.window.activeTextEditor?.document.uri): vscode.Uri {
  if (!vscode.workspace.isTrusted) throw new Error("Running a script needs a trusted workspace.");
  if (script?.scheme !== "file") throw new Error("Open a saved Python file to run it.");
  return script;
}

/** For each script of a workspace, the arguments that it was last given. */
export class RememberedArguments {
  constructor(private readonly state: vscode.Memento) {}

  of(script: vscode.Uri): Arguments {
    return this.state.get(`arguments ${script}`, {});
  }

  /** False if the user cancelled. */
  async edit(script: vscode.Uri, part: keyof Arguments): Promise<boolean> {
    const { title, prompt, example } = PROMPTS[part];
    const text = await vscode.window.showInputBox({
      title: `${title} ${path.basename(script.fsPath)}`,
      prompt: `${prompt} Run and Debug remember it.`,
      value: this.of(script)[part] || example,
    });
    if (text === undefined) return false;
    await this.state.update(`arguments ${script}`, { ...this.of(script), [part]: text.trim() });
    return true;
  }
}
