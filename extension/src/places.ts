/** Takes the user to a place from a trace: a line in a file or in a notebook's cell. */
import * as vscode from "vscode";
import type { Place } from "./messages";

/** The line that holds the recorded code now: the nearest one, if edits have moved it. */
function findLine(document: vscode.TextDocument, { line, code }: Place): number | undefined {
  for (let distance = 0; code && distance < document.lineCount + Math.min(line, 1e6); distance++) {
    for (const index of [line - 1 + distance, line - 1 - distance]) {
      if (index >= 0 && index < document.lineCount && document.lineAt(index).text.trim() === code)
        return index;
    }
  }
  return undefined;
}

async function findCell(place: Place): Promise<vscode.TextDocument> {
  const notebooks = place.file.endsWith(".ipynb")
    ? [await vscode.workspace.openNotebookDocument(vscode.Uri.file(place.file))]
    : vscode.workspace.notebookDocuments;
  const cells = notebooks.flatMap((notebook) => notebook.getCells());
  const holding = cells.filter(({ document }) => findLine(document, place) !== undefined);
  const hasId = (cell: vscode.NotebookCell) => cell.metadata.id === place.cell;
  const hasUri = ({ document }: vscode.NotebookCell) =>
    document.uri.fragment === place.cell?.split("#")[1]?.replaceAll("%3D", "=");
  // A cell's URI can pass to another cell when the notebook is reopened, so the code counts for more than it.
  const cell = cells.find(hasId) ?? holding.find(hasUri) ?? holding[0] ?? cells.find(hasUri);
  if (!cell) throw new Error("its cell is not in an open notebook");
  return cell.document;
}

/** Notifications turn [text](command:...) into links, and a trace's text must stay text. */
const asText = (message: string) => message.replaceAll("](", "] (");

function sayChanged({ code }: Place): void {
  void vscode.window.showInformationMessage(
    asText(`tensorsight: that line has changed since the run. It was: ${code}`),
  );
}

export async function openPlace(place: Place): Promise<void> {
  try {
    if (place.changed) return sayChanged(place);
    const inNotebook = place.cell || place.file.endsWith(".ipynb");
    const document = await (inNotebook
      ? findCell(place)
      : vscode.workspace.openTextDocument(vscode.Uri.file(place.file)));
    const found = findLine(document, place);
    if (found === undefined && place.code) return sayChanged(place);
    const line = document.lineAt(found ?? Math.max(0, Math.min(place.line, document.lineCount) - 1));
    const start = new vscode.Position(line.lineNumber, line.firstNonWhitespaceCharacterIndex);
    await vscode.window.showTextDocument(document, { selection: new vscode.Range(start, start) });
  } catch (error) {
    const text = `${place.label}: ${error instanceof Error ? error.message : error}`;
    void vscode.window.showWarningMessage(asText(`tensorsight cannot open ${text}`));
  }
}
