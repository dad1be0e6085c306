/** Loads one of the bundled pages into a webview, under a policy that lets nothing else run or load. */
import * as vscode from "vscode";

export function loadPage(webview: vscode.Webview, extension: vscode.Uri, name: string): void {
  const assets = vscode.Uri.joinPath(extension, "dist");
  const address = (file: string) => webview.asWebviewUri(vscode.Uri.joinPath(assets, file));
  const policy = `default-src 'none'; script-src ${webview.cspSource}; style-src ${webview.cspSource}; base-uri 'none'`;
  webview.options = { enableScripts: true, enableForms: false, localResourceRoots: [assets] };
  webview.html = `<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<link rel="stylesheet" href="${address("webview.css")}">
</head>
<body><script src="${address(`${name}.js`)}"></script></body>
</html>`;
}
