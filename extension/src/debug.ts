/** "Debug with tensorsight", and `"tensorsight": true` in launch.json: debugpy starts our launcher. */
import * as path from "node:path";
import * as vscode from "vscode";
import { instructions, launcher, type Arguments } from "./launch";
import { userPython } from "./python";

const hasDebugpy = () =>
  vscode.extensions.all.some(({ packageJSON }) =>
    packageJSON.contributes?.debuggers?.some?.(({ type }: { type: string }) => type === "debugpy"),
  );

export async function debugScript(
  extension: vscode.Uri,
  script: vscode.Uri,
  typed: Arguments,
): Promise<void> {
  if (!hasDebugpy())
    return void vscode.window.showErrorMessage(
      "tensorsight: debugging needs the Python Debugger extension (ms-python.debugpy).",
    );
  const folder = vscode.workspace.getWorkspaceFolder(script) ?? vscode.workspace.workspaceFolders?.[0];
  await vscode.debug.startDebugging(folder, {
    type: "debugpy",
    request: "launch",
    name: "Debug with tensorsight",
    python: await userPython(folder?.uri),
    console: "integratedTerminal",
    program: launcher(extension),
    tensorsight: true,
    // VS Code would expand a ${...} in the script's name or its arguments.
    tensorsightScript: encodeURIComponent(JSON.stringify({ program: script.fsPath, typed })),
  });
}

export function registerDebugging(extension: vscode.Uri, starting: () => void): vscode.Disposable {
  function watched(
    folder: vscode.WorkspaceFolder | undefined,
    configuration: vscode.DebugConfiguration,
  ): vscode.DebugConfiguration | undefined {
    const { tensorsight: option, tensorsightScript: chosen, module, ...rest } = configuration;
    if (!option) return configuration;
    const { program, typed } = chosen ? JSON.parse(decodeURIComponent(chosen)) : configuration;
    const flags = option === true ? [] : option;
    if (!Array.isArray(flags) || flags.some((flag) => typeof flag !== "string"))
      return refuse('it must be true, or a list of options such as ["--sample-every", "10"]');
    if (configuration.request !== "launch" || !(program || module))
      return refuse('it needs "request": "launch", with a "program" or a "module"');
    const pauses = !configuration.noDebug && !flags.includes("--no-replay");
    const command = [
      ...(pauses ? ["--on-nan", "debug"] : []),
      ...flags,
      ...(module ? ["-m", module] : ["--", program]),
    ];
    starting();
    return {
      ...rest,
      program: launcher(extension),
      cwd: rest.cwd ?? folder?.uri.fsPath ?? path.dirname(program ?? "."), // else debugpy takes the launcher's
      env: { ...rest.env, ...instructions(command, chosen && typed) },
      // Stepping and the call stack pass over our own frames.
      rules: [{ path: path.join(extension.fsPath, "**"), include: false }, ...(rest.rules ?? [])],
    };
  }

  const provider = { resolveDebugConfigurationWithSubstitutedVariables: watched };
  return vscode.Disposable.from(
    ...["debugpy", "python"].map((type) => vscode.debug.registerDebugConfigurationProvider(type, provider)),
  );
}

function refuse(reason: string): undefined {
  void vscode.window.showErrorMessage(`"tensorsight" in launch.json: ${reason}.`);
}
