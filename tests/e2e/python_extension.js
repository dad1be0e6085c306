// Stands in for Microsoft's Python and Python Environments extensions, which code-server cannot install.
// It offers the parts of both APIs that we call, and answers with the setting `standIn.<its own name>`.
const vscode = require("vscode");

exports.activate = (context) => {
  const name = context.extension.packageJSON.name;
  const chosen = () => vscode.workspace.getConfiguration("standIn").get(name);
  const activated = () => ({ executable: "/usr/bin/env", args: ["ACTIVATED=yes", chosen()] });
  const changed = new vscode.EventEmitter();
  vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration(`standIn.${name}`) && changed.fire());
  return {
    getEnvironment: async () => chosen() && { execInfo: { run: { executable: chosen() }, activatedRun: activated() } },
    onDidChangeEnvironment: changed.event,
    environments: {
      getActiveEnvironmentPath: () => ({ path: chosen() }),
      resolveEnvironment: async ({ path }) => path && { executable: { uri: vscode.Uri.file(path) } },
      onDidChangeActiveEnvironmentPath: changed.event,
    },
  };
};
