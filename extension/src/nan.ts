/** "Go to First NaN": the command, and a status bar item that shows while the latest run has one. */
import * as vscode from "vscode";
import type { Layers } from "./layers";
import type { Failure } from "./messages";
import { openPlace } from "./places";
import type { Server } from "./server";

const COMMAND = "tensorsight.goToFirstNan";

export function registerFirstNan(server: Server, layers: Layers): vscode.Disposable {
  const item = vscode.window.createStatusBarItem("nan", vscode.StatusBarAlignment.Left);
  item.name = "First NaN";
  item.command = { title: "Go to First NaN", command: COMMAND, arguments: ["latest"] };
  item.backgroundColor = new vscode.ThemeColor("statusBarItem.errorBackground");

  const firstNan = (run?: string) => server.request<Failure | null>("firstNan", { run });

  // News that arrives during a request causes one more, however often it arrives.
  let stale = false;
  let updating = false;
  async function update(): Promise<void> {
    stale = true;
    if (updating) return;
    updating = true;
    while (stale) {
      stale = false;
      const nan = await firstNan().catch(() => null);
      if (nan) {
        item.text = `$(error) NaN at step ${nan.step.toLocaleString("en-US")}${nan.place ? ` · ${nan.place.label.replaceAll("$(", "\\$(")}` : ""}`;
        item.tooltip = nan.headline;
        item.show();
      } else item.hide();
    }
    updating = false;
  }

  /** It is about the run that the panel shows. */
  async function go(which?: unknown): Promise<void> {
    const run = which === "latest" ? undefined : layers.pickedRun;
    const nan = await firstNan(run);
    if (!nan)
      void vscode.window.showInformationMessage(
        `tensorsight: no NaN is recorded for the ${run ? "picked" : "latest"} run.`,
      );
    else if (nan.place) await openPlace(nan.place);
    else await vscode.commands.executeCommand("tensorsight.showLayers"); // there is no line, but the panel says what is known
  }

  return vscode.Disposable.from(
    item,
    server.onRunChanged(update),
    vscode.commands.registerCommand(COMMAND, go),
  );
}
