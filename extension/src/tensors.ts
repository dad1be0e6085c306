/** "View Tensor": a panel for each tensor. It holds only a path, which is looked up anew at each stop. */
import * as path from "node:path";
import * as vscode from "vscode";
import type { FromViewer, ToViewer } from "./messages";
import { loadPage } from "./page";
import type { Paused } from "./paused";

export const VIEW_TENSOR = "tensorsight.viewTensor";

/** Such as `self.fc.weight`, and where its first name is looked up. */
export type TensorPath = [string, "local" | "global" | null];

/** From a hover's link, or from the menu of the Variables view. */
interface Target {
  tensor?: TensorPath;
  variable?: { evaluateName?: string };
  container?: { name?: string };
}

async function chosenPath(target?: Target): Promise<TensorPath | undefined> {
  if (target?.tensor) return target.tensor;
  if (target?.variable?.evaluateName)
    return [target.variable.evaluateName, target.container?.name === "Globals" ? "global" : null];
  const editor = vscode.window.activeTextEditor;
  const range = editor?.selection.isEmpty
    ? editor.document.getWordRangeAtPosition(editor.selection.active, /[\p{L}\p{N}_.]+/u)
    : editor?.selection;
  const text = await vscode.window.showInputBox({
    prompt: 'A tensor of the paused frame, such as x, self.fc.weight.grad or batch["image"]',
    value: range && editor?.document.getText(range),
  });
  return text?.trim() ? [text.trim(), null] : undefined;
}

export function registerTensors(extension: vscode.Uri, paused: Paused): vscode.Disposable {
  const panels = new Map<string, vscode.WebviewPanel>();

  async function answer(tensor: TensorPath, question: object): Promise<object> {
    const frame = await paused.frame();
    if (!frame) return { error: "The program is not paused. The tensor is read again at the next stop." };
    const found = await paused.ask<object>(frame, { path: tensor, question });
    const where = `${path.posix.basename(frame.uri.path)}:${frame.line + 1}`;
    return found ? { ...found, where } : { error: "The program has not imported torch." };
  }

  function open(tensor: TensorPath): void {
    const key = JSON.stringify(tensor);
    if (panels.has(key)) return panels.get(key)?.reveal(undefined, true);
    const viewColumn = [...panels.values()][0]?.viewColumn ?? vscode.ViewColumn.Beside;
    const panel = vscode.window.createWebviewPanel(
      "tensorsight.tensor",
      tensor[0],
      { viewColumn, preserveFocus: true },
      { retainContextWhenHidden: true },
    );
    const post = (message: ToViewer) => panel.webview.postMessage(message);
    let stale = false;
    const refresh = () => {
      stale = !panel.visible;
      if (!stale) void post({ type: "refresh", name: tensor[0] });
    };
    const listeners = vscode.Disposable.from(
      paused.onChanged(refresh),
      panel.onDidChangeViewState(() => stale && refresh()),
      panel.webview.onDidReceiveMessage(async (message: FromViewer) => {
        if (message.type === "ready") return refresh();
        const found = await answer(tensor, message.question).catch((error: Error) => ({
          error: error.message,
        }));
        if (panels.get(key) === panel) await post({ type: "answer", id: message.id, answer: found });
      }),
    );
    panels.set(key, panel);
    panel.onDidDispose(() => {
      panels.delete(key);
      listeners.dispose();
    });
    loadPage(panel.webview, extension, "viewer");
  }

  return vscode.commands.registerCommand(VIEW_TENSOR, async (target?: Target) => {
    const tensor = await chosenPath(target);
    if (tensor) open(tensor);
  });
}
