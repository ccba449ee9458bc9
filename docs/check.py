#!/usr/bin/env python3
"""Check the manual against the program: run its commands, compare the output that it shows, and follow its links.

A page is written like this:

- In a block fenced as `sh`, each line that starts with `gradwire` or `./dev run`, or that passes `build/gradwire` to a
  script, is run. It must exit with 0, or with N if it ends in the comment `# exits N`.
- A `text` block straight after it shows what those commands print: for each, standard output and then standard error.
  A line of `...` stands for any number of lines. Output that is itself Markdown goes between the comments
  `<!-- output -->` and `<!-- end -->` instead.
- A block fenced as `sh slow` is run only with --slow.
- A block fenced as `json file=NAME` is saved under that name for the commands below it.

Each page runs in a fresh folder of its own, in which the repository's folders are found under their usual names.
"""

import argparse
import difflib
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GAP = "..."
BLOCK = re.compile(
    r"^```(?P<info>[^\n]*)\n(?P<body>(?:[^\n]*\n)*?)```$"
    r"(?:\n+(?:```text|<!-- output -->)\n(?P<shown>(?:[^\n]*\n)*?)(?:```|<!-- end -->)$)?",
    re.MULTILINE,
)


class CommandError(Exception):
    """A command of the manual ended with another status than its page says."""


@dataclass(frozen=True)
class Options:
    program: Path
    update: bool
    slow: bool


def commands_in(body: str) -> list[str]:
    lines = [re.sub(r"^\./dev run ", "gradwire ", line) for line in body.replace("\\\n", "").splitlines()]
    return [line for line in lines if line.startswith("gradwire ") or "build/gradwire" in line.split()]


def prepare_folder(folder: Path, program: Path) -> None:
    (folder / "build").mkdir()
    (folder / "build" / "gradwire").symlink_to(program)
    for entry in ROOT.iterdir():
        if entry.is_dir() and not entry.name.startswith((".", "build")):
            (folder / entry.name).symlink_to(entry)


def run_command(command: str, folder: Path) -> list[str]:
    """Return the lines that the command prints."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command.replace("/tmp/", f"{folder}/")],
        cwd=folder,
        env=os.environ | {"PATH": f"{folder / 'build'}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    stated = re.search(r"# exits (\d+)$", command)
    status = int(stated[1]) if stated else 0
    if done.returncode != status:
        raise CommandError(f"`{command}` exited with {done.returncode}, not {status}\n{done.stderr}")
    printed = (done.stdout + done.stderr).replace(f"{folder}/", "/tmp/")
    return [line.rstrip() for line in printed.strip("\n").splitlines()]


def is_excerpt(shown: list[str], printed: list[str]) -> bool:
    pattern = "".join(r"(?:.*\n)*?" if line == GAP else re.escape(line) + "\n" for line in shown)
    return re.fullmatch(pattern, "".join(line + "\n" for line in printed)) is not None


def closest_line(line: str, printed: list[str], start: int, expected: int) -> int:
    """Find what a line has become, from `start` on: the same words, whatever the figures, near where it is expected."""

    def words(text: str) -> list[str]:
        return re.sub(r"\d[\d.,]*", "0", text).split()

    def likeness(index: int) -> tuple[float, bool, int]:
        shared_words = difflib.SequenceMatcher(None, words(line), words(printed[index])).ratio()
        return shared_words, line == printed[index], -abs(index - expected)

    return max(range(start, len(printed)), key=likeness)


def locate(passage: list[str], printed: list[str], start: int) -> tuple[int, int]:
    """Find where a passage now begins and ends, by its first and last lines that are not blank."""
    filled = [index for index, line in enumerate(passage) if line]
    first = closest_line(passage[filled[0]], printed, start, start)
    last = closest_line(passage[filled[-1]], printed, first, first + filled[-1] - filled[0])
    return max(start, first - filled[0]), min(len(printed), last + len(passage) - filled[-1])


def renewed_excerpt(shown: list[str], printed: list[str]) -> list[str]:
    """Cut from the new output the passages that the old excerpt showed."""
    passages: list[list[str]] = [[]]
    for line in shown:
        if line == GAP:
            passages.append([])
        else:
            passages[-1].append(line)
    if len(passages) == 1:
        return printed

    excerpt: list[str] = []
    end = 0
    for index, passage in enumerate(passages):
        if end == len(printed) or not any(passage):
            continue
        start, stop = locate(passage, printed, end)
        if index == 0:
            start = 0
        if start > end:
            excerpt.append(GAP)
        end = len(printed) if index == len(passages) - 1 else stop
        excerpt += printed[start:end]
    return excerpt if end == len(printed) else [*excerpt, GAP]


def check_commands(page: Path, options: Options) -> list[str]:
    text = page.read_text(encoding="utf-8")
    problems: list[str] = []
    renewals: list[tuple[int, int, list[str]]] = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare_folder(folder, options.program)
        for block in BLOCK.finditer(text):
            if saved := re.search(r" file=([\w.-]+)$", block["info"]):
                (folder / saved[1]).write_text(block["body"], encoding="utf-8")
            if block["info"] != "sh" and not (block["info"] == "sh slow" and options.slow):
                continue
            line_number = text.count("\n", 0, block.start()) + 1
            try:
                printed = [line for command in commands_in(block["body"]) for line in run_command(command, folder)]
            except CommandError as error:
                problems.append(f"line {line_number}: {error}")
                continue
            if block["shown"] is None or is_excerpt(shown := block["shown"].splitlines(), printed):
                continue
            renewed = renewed_excerpt(shown, printed)
            if options.update:
                renewals.append((*block.span("shown"), renewed))
            else:
                changes = "\n".join(difflib.unified_diff(shown, renewed, "shown", "printed", lineterm=""))
                problems.append(f"line {line_number}: the output differs; --update rewrites it\n{changes}")

    for start, end, lines in reversed(renewals):
        text = text[:start] + "".join(line + "\n" for line in lines) + text[end:]
    if renewals:
        page.write_text(text, encoding="utf-8")
        print(f"{os.path.relpath(page)}: rewrote {len(renewals)} output(s); see that the text around them still holds")
    return problems


def prose_of(page: Path) -> str:
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page: Path) -> set[str]:
    """Name the page's headings as GitHub does."""
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def check_links(page: Path) -> list[str]:
    problems = []
    for link in re.findall(r"\]\((?![a-z]+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists():
            problems.append(f"the link to {link} leads to no file")
        elif anchor and target.suffix == ".md" and anchor not in anchors_of(target):
            problems.append(f"the link to {link} leads to no heading")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path, help="the built gradwire")
    parser.add_argument("--update", action="store_true", help="rewrite the output shown where it differs")
    parser.add_argument("--only", type=Path, action="append", metavar="PAGE", help="check this page; may be repeated")
    parser.add_argument("--slow", action="store_true", help="also run the blocks marked as slow")
    arguments = parser.parse_args()
    for path in [arguments.program, *(arguments.only or [])]:
        if not path.is_file():
            parser.error(f"there is no file {path}")

    options = Options(arguments.program.resolve(), arguments.update, arguments.slow)
    pages = [page.resolve() for page in arguments.only or [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda page: check_commands(page, options) + check_links(page), pages))
    for page, problems in zip(pages, results, strict=True):
        for problem in problems:
            print(f"{os.path.relpath(page)}: {problem}", file=sys.stderr)
    print(f"{len(pages)} page(s) checked, {sum(map(len, results))} problem(s)")
    return 1 if any(results) else 0


if __name__ == "__main__":
    sys.exit(main())
