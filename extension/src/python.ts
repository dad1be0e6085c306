/**
 * Finds two interpreters: the user's, which has their packages, and one that can run the server.
 *
 * In an untrusted workspace neither is inside the workspace or named by it.
 */
import { execFile } from "node:child_process";
import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";

const WINDOWS = process.platform === "win32";
const COMMANDS = ["python3", "python", "python3.15", "python3.14", "python3.13", "python3.12", "python3.11"];

interface Command {
  executable: string;
  args?: string[];
}

interface PythonEnvironmentsApi {
  getEnvironment(
    scope?: vscode.Uri,
  ): Promise<{ execInfo: { run: Command; activatedRun?: Command } } | undefined>;
  onDidChangeEnvironment: vscode.Event<unknown>;
}

interface PythonApi {
  environments: {
    getActiveEnvironmentPath(scope?: vscode.Uri): unknown;
    resolveEnvironment(environment: unknown): Promise<{ executable: { uri?: vscode.Uri } } | undefined>;
    onDidChangeActiveEnvironmentPath: vscode.Event<unknown>;
  };
}

/** Another extension's API. It is optional, so one that fails to start counts as absent. */
async function api<T>(id: string): Promise<Partial<T> | undefined> {
  if (!vscode.workspace.isTrusted) return undefined;
  return vscode.extensions
    .getExtension<T>(id)
    ?.activate()
    .then(undefined, () => undefined);
}

const environmentsApi = () => api<PythonEnvironmentsApi>("ms-python.vscode-python-envs");
const pythonApi = async () => (await api<PythonApi>("ms-python.python"))?.environments;

function isProgram(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).isFile();
  } catch {
    return false;
  }
}

function inWorkspace(file: string): boolean {
  // `relative` ignores case on Windows, where VS Code and PATH spell a drive differently.
  const ways = (vscode.workspace.workspaceFolders ?? []).map(({ uri }) => path.relative(uri.fsPath, file));
  return ways.some((way) => !path.isAbsolute(way) && way.split(path.sep)[0] !== "..");
}

/** Every match on PATH. Relative entries are left out, as they would point into the opened folder. */
function onPath(command: string): string[] {
  const name = WINDOWS && !command.endsWith(".exe") ? `${command}.exe` : command;
  return (process.env.PATH ?? "")
    .split(path.delimiter)
    .filter((folder) => path.isAbsolute(folder))
    .map((folder) => path.join(folder, name))
    .filter((file) => isProgram(file) && (vscode.workspace.isTrusted || !inWorkspace(file)));
}

function fromSetting(folder?: vscode.Uri): string | undefined {
  const setting = vscode.workspace.getConfiguration("tensorsight", folder).get<string>("python")?.trim();
  if (!setting) return undefined;
  const expanded = setting.replace(/^~(?=[\\/])/, homedir).replace(/^\$\{workspaceFolder\}/, ".");
  const file = /[\\/]/.test(expanded)
    ? path.resolve(folder?.fsPath ?? homedir(), expanded)
    : onPath(expanded)[0];
  if (file && !vscode.workspace.isTrusted && inWorkspace(file)) return undefined;
  if (!file || !isProgram(file))
    throw new Error(`The setting tensorsight.python is "${setting}", which is not a program.`);
  return file;
}

async function fromExtensions(folder?: vscode.Uri): Promise<string | undefined> {
  const environment = await (await environmentsApi())?.getEnvironment?.(folder);
  if (environment) return environment.execInfo.run.executable;
  const python = await pythonApi();
  return (await python?.resolveEnvironment(python.getActiveEnvironmentPath(folder)))?.executable.uri?.fsPath;
}

function fromFolder(folder?: vscode.Uri): string | undefined {
  if (!folder || !vscode.workspace.isTrusted) return undefined;
  const inside = WINDOWS ? "Scripts/python.exe" : "bin/python";
  return [".venv", "venv"].map((name) => path.join(folder.fsPath, name, inside)).find(isProgram);
}

/** The interpreter that the user's code runs in. Finding it runs nothing. */
export async function userPython(
  folder = vscode.workspace.workspaceFolders?.[0]?.uri,
): Promise<string | undefined> {
  return (
    fromSetting(folder) ??
    (await fromExtensions(folder).catch(() => undefined)) ??
    fromFolder(folder) ??
    COMMANDS.flatMap(onPath)[0]
  );
}

/** What starts that interpreter with its environment activated, such as `conda run -n NAME python`. */
export async function pythonCommand(folder = vscode.workspace.workspaceFolders?.[0]?.uri): Promise<string[]> {
  const python = await userPython(folder);
  if (!python) throw new Error("No Python was found on PATH.");
  const environment = await (await environmentsApi())?.getEnvironment?.(folder).catch(() => undefined);
  if (environment?.execInfo.run.executable !== python) return [python];
  const { executable, args = [] } = environment.execInfo.activatedRun ?? environment.execInfo.run;
  return [executable, ...args];
}

/** The minor version of a Python 3, or 0. */
function minorVersion(python: string): Promise<number> {
  return new Promise((resolve) => {
    execFile(python, ["--version"], { cwd: __dirname, timeout: 15_000 }, (_error, stdout) =>
      resolve(Number(/^Python 3\.(\d+)/.exec(stdout)?.[1] ?? 0)),
    );
  });
}

/**
 * A Python 3.11+ for the server. The user's own parses their syntax best, but one that lies in the opened
 * folder is the folder's code, so it is the last resort.
 */
export async function serverPython(user: string | undefined): Promise<string> {
  const found = [...new Set([...(user ? [user] : []), ...COMMANDS.flatMap(onPath)])];
  for (const python of [...found.filter((file) => !inWorkspace(file)), ...found.filter(inWorkspace)]) {
    if ((await minorVersion(python)) >= 11) return python;
  }
  const tried = found.length ? `Tried ${found.join(", ")}.` : "There is none on PATH.";
  throw new Error(`Python 3.11 or newer is needed. ${tried}`);
}

/** Calls `listener` whenever `userPython` may have a new answer. */
export function watchPython(context: vscode.ExtensionContext, listener: () => void): void {
  const watchExtensions = async () => {
    (await environmentsApi())?.onDidChangeEnvironment?.(listener, undefined, context.subscriptions);
    (await pythonApi())?.onDidChangeActiveEnvironmentPath(listener, undefined, context.subscriptions);
  };
  context.subscriptions.push(
    vscode.workspace.onDidChangeConfiguration(
      (event) => event.affectsConfiguration("tensorsight.python") && listener(),
    ),
    vscode.workspace.onDidGrantWorkspaceTrust(() => {
      listener();
      void watchExtensions();
    }),
  );
  void watchExtensions();
}

export async function showPythonError(error: unknown): Promise<void> {
  const message = error instanceof Error ? error.message : String(error);
  if (await vscode.window.showErrorMessage(`tensorsight: ${message}`, "Choose Python")) {
    await vscode.commands.executeCommand("workbench.action.openSettings", "tensorsight.python");
  }
}
