"""Crashes, stalls and false reports on half-typed code: `python -m tests.benchmarks.cut_corpus FOLDER LOG`.

Each file of the corpus (see corpus.py) is opened as an editor would: whole, ending at a random character, and
with the rest of one line missing. Each text gets diagnostics and a hover at the cut, and the first two also
hints and hovers on those. The points depend only on the seed and the file's name. LOG gets a line for each
file, and a later call goes on where it ends.
"""

import argparse
import gc
import json
import logging
import random
import time
import traceback
from pathlib import Path

from tensorsight_server.ide.workspace import Workspace
from tensorsight_server.interp import Cancelled
from tensorsight_server.syntax.source import SourceError, read_source
from tests.benchmarks import corpus

STALL_SECONDS = 30  # of CPU, for one answer
HOVERS = 20


class Faults(logging.Handler):
    """The interpreter logs a fault of its own and goes on."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.found = []

    def emit(self, record):
        self.note(record.exc_info[1], record.getMessage())

    def note(self, error, context):
        frame = traceback.extract_tb(error.__traceback__)[-1]
        self.found.append(f"{error!r} at {Path(frame.filename).name}:{frame.lineno}, {context}")


def texts(whole, chance):
    """By name, each with the offset of its cut."""
    yield "whole", whole, 0
    cut = chance.randint(0, len(whole))
    yield "ended", whole[:cut], cut
    cut = chance.randint(0, len(whole))
    yield "half a line", whole[:cut] + whole[cut + len(whole[cut:].partition("\n")[0]) :], cut


def ask(workspace, path, text, cut, faults, *, with_hints):
    outcome = {"cut": cut, "seconds": 0.0, "stalls": 0, "refused": False}

    def answer(question, *arguments):
        start = time.process_time()
        try:
            return question(path, *arguments, lambda: time.process_time() - start > STALL_SECONDS)
        except SourceError:
            outcome["refused"] = True
        except Cancelled:
            pass
        except Exception as error:
            faults.note(error, f"in {question.__name__}{arguments}")
        finally:
            seconds = time.process_time() - start
            outcome["seconds"] = round(max(outcome["seconds"], seconds), 2)
            outcome["stalls"] += seconds > STALL_SECONDS
        return None

    workspace.set_text(path, text)
    *above, start = text[:cut].split("\n")
    answer(workspace.hover, len(above) + 1, max(len(start) - 1, 0))
    reports = [each for each in answer(workspace.diagnostics) or () if each.severity != "hint"]
    hints = (with_hints and answer(workspace.hints, None)) or []
    for hint in random.Random(cut).sample(hints, min(HOVERS, len(hints))):
        answer(workspace.hover, hint.line, hint.column - 1)
    crashes, faults.found = list(dict.fromkeys(faults.found)), []
    listed = [(each.location.span.line, each.code, each.message) for each in reports]
    return outcome | {"hints": len(hints), "reports": listed, "crashes": crashes}


def examine(folder, files, log, seed, seconds):
    workspace, faults, start = Workspace([folder]), Faults(), time.monotonic()
    logging.getLogger().addHandler(faults)
    gc.set_threshold(*gc.get_threshold()[:2], 1 << 30)  # as `check` does: full collections are slow
    for file in files:
        if time.monotonic() - start > seconds:
            return
        whole = "\n".join(read_source(folder / file).lines)
        cuts = random.Random(f"{seed} {file.as_posix()}")
        outcomes = {
            name: ask(workspace, folder / file, text, cut, faults, with_hints=name != "half a line")
            for name, text, cut in texts(whole, cuts)
        }
        workspace.close(folder / file)
        with log.open("a", encoding="utf-8") as lines:
            print(
                json.dumps({"file": file.as_posix(), "lines": whole.count("\n"), "texts": outcomes}),
                file=lines,
            )


def logged(log):
    return list(map(json.loads, log.read_text(encoding="utf-8").splitlines())) if log.exists() else []


def summarise(records, total):
    counts = dict.fromkeys(["crashes", "stalls", "refusals", "reports on whole files", "new reports"], 0)
    for record in records:
        known = {(line, code) for line, code, _ in record["texts"]["whole"]["reports"]}
        for name, outcome in record["texts"].items():
            new = [
                report for report in outcome["reports"] if name == "whole" or tuple(report[:2]) not in known
            ]
            found = {
                "crashes": outcome["crashes"],
                "stalls": [f"no answer in {STALL_SECONDS} s"] * outcome["stalls"],
                "refusals": ["not analysed"] * outcome["refused"],
                "reports on whole files" if name == "whole" else "new reports": new,
            }
            for kind, items in found.items():
                counts[kind] += len(items)
                for item in items:
                    print(f"{record['file']}, {name} at {outcome['cut']}: {item}")
    outcomes = [outcome for record in records for outcome in record["texts"].values()]
    print(
        f"{len(records):,} of {total:,} files, {sum(record['lines'] for record in records):,} lines, "
        f"{sum(outcome['hints'] for outcome in outcomes):,} hints; "
        f"the slowest answer took {max((outcome['seconds'] for outcome in outcomes), default=0):.1f} s of CPU"
    )
    print(", ".join(f"{kind}: {count}" for kind, count in counts.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("log", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no file after this long")
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("INDEX", "COUNT"))
    options = parser.parse_args()
    folder, (index, count) = options.folder.absolute(), options.shard
    files, done = (
        corpus.files_in(folder, corpus.EVERYTHING),
        {record["file"] for record in logged(options.log)},
    )
    waiting = [file for file in files[index::count] if file.as_posix() not in done]
    random.Random(0).shuffle(waiting)  # so that a log which is not finished is a fair sample
    examine(folder, waiting, options.log, options.seed, options.seconds)
    summarise(logged(options.log), len(files))


if __name__ == "__main__":
    main()
