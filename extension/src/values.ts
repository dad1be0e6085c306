/**
 * Hovers and inline values for the tensors of a paused frame.
 *
 * While paused, VS Code shows the debugger's hover in place of the editor's, unless there is no expression under
 * the pointer. So for a tensor none is given, and the editor's hover, which can hold a link, takes its turn.
 */
import * as vscode from "vscode";
import type { Paused } from "./paused";
import type { Server } from "./server";
import { VIEW_TENSOR, type TensorPath } from "./tensors";

const PYTHON = { language: "python" };

interface Range {
  start: vscode.Position;
  end: vscode.Position;
}

interface LiveHover {
  markdown: string;
  range: Range;
  path: TensorPath;
  viewable: boolean;
}

const toRange = ({ start, end }: Range) =>
  new vscode.Range(start.line, start.character, end.line, end.character);

/** What VS Code takes by itself when no extension speaks up: a dotted name, as far as the word pointed at. */
function plainExpression(document: vscode.TextDocument, position: vscode.Position) {
  const word = document.getWordRangeAtPosition(position, /[\p{L}\p{N}_]+/u);
  const dotted = document.getWordRangeAtPosition(position, /[\p{L}\p{N}_.]+/u);
  return word && dotted && new vscode.EvaluatableExpression(new vscode.Range(dotted.start, word.end));
}

export function registerValues(paused: Paused, server: Server): vscode.Disposable {
  async function ask<T>(document: vscode.TextDocument, request: object): Promise<T | null> {
    const frame = await paused.frame();
    if (frame?.uri.toString() !== document.uri.toString()) return null;
    return paused.ask<T>(frame, request).catch((error) => (server.warn(error), null));
  }

  // One hover asks twice in a row, and a large tensor should be read once.
  let handed: { key: string; hover: LiveHover } | undefined;
  const keyOf = (document: vscode.TextDocument, { line, character }: vscode.Position) =>
    `${document.uri} ${document.version} ${line} ${character}`;
  const hoverAt = (document: vscode.TextDocument, { line, character }: vscode.Position) =>
    ask<LiveHover>(document, { position: { line, character } });

  async function provideEvaluatableExpression(document: vscode.TextDocument, position: vscode.Position) {
    // "Add to Watch" and "Debug: Show Hover" ask about the cursor, and need the expression. A stop leaves the
    // cursor at the start of a line.
    const selection = vscode.window.activeTextEditor?.selection;
    const isCursor = selection?.isEmpty && selection.active.isEqual(position) && position.character > 0;
    const hover = isCursor ? null : await hoverAt(document, position);
    handed = hover ? { key: keyOf(document, position), hover } : undefined;
    return hover ? undefined : plainExpression(document, position);
  }

  server.liveHover = async (document, position) => {
    const kept = handed?.key === keyOf(document, position) ? handed.hover : undefined;
    handed = undefined;
    const hover = kept ?? (await hoverAt(document, position));
    if (!hover) return undefined;
    const target = encodeURIComponent(JSON.stringify([{ tensor: hover.path }])).replace(/[()]/g, escape);
    const link = new vscode.MarkdownString(`[View tensor](command:${VIEW_TENSOR}?${target})`);
    link.isTrusted = { enabledCommands: [VIEW_TENSOR] };
    const facts = new vscode.MarkdownString(hover.markdown);
    return new vscode.Hover(hover.viewable ? [facts, link] : [facts], toRange(hover.range));
  };

  async function provideInlineValues(
    document: vscode.TextDocument,
    visible: vscode.Range,
  ): Promise<vscode.InlineValue[]> {
    type Inline = { tensors: { line: number; text: string }[]; others: Range[] };
    const found = await ask<Inline>(document, {});
    // VS Code sorts a line's values by their columns.
    const tensors = (found?.tensors ?? []).map(
      ({ line, text }, at) => new vscode.InlineValueText(new vscode.Range(line, at, line, at), text),
    );
    // A provider replaces VS Code's own inline values, so whoever has switched those on keeps them.
    const wantsAll = [true, "on"].includes(vscode.workspace.getConfiguration("debug").get("inlineValues")!);
    const others = wantsAll ? (found?.others ?? []).map(toRange) : [];
    const values = [...tensors, ...others.map((range) => new vscode.InlineValueVariableLookup(range))];
    return values.filter(
      ({ range }) => visible.start.line <= range.start.line && range.end.line <= visible.end.line,
    );
  }

  return vscode.Disposable.from(
    paused.onChanged(() => (handed = undefined)),
    vscode.languages.registerEvaluatableExpressionProvider(PYTHON, { provideEvaluatableExpression }),
    vscode.languages.registerInlineValuesProvider(PYTHON, { provideInlineValues }),
  );
}
