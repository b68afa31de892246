"""Rewrites the end of data-protection.md from the reply types. A test fails while the page is behind."""

from itertools import groupby
from pathlib import Path

from fedntcp_common.protocol.disclosure import EXCEPTIONS, LIMITS, OTHER_OUTPUT, disclosures
from fedntcp_common.protocol.greeting import GREETING_OUTPUT
from fedntcp_common.protocol.rounds import REQUESTS, RefusalCode

MARK = "<!-- docs/update_fields.py writes the rest of this page. -->\n"

lines = ["", "## What the privacy rules do not stop", "", *(f"- {limit}" for limit in LIMITS)]
lines += ["", "The rule on groups has two exceptions, which approval names where a study uses them:", ""]
lines += [f"- {exception}" for exception in EXCEPTIONS.values()]
lines += ["", "## Every field that can leave a site", "", "A study uses only some; `site approve --full` lists them."]
for form, group in groupby(disclosures(REQUESTS), key=lambda disclosure: disclosure.form):
    lines += ["", f"### {form}", "", "| Request | Field | Content |", "|---|---|---|"]
    for disclosure in group:
        lines.append(f"| {', '.join(f'`{kind}`' for kind in disclosure.kinds)} | | **{disclosure.purpose}** |")
        lines += [f"| | `{name}` | {description} |" for name, description in disclosure.fields.items()]
lines += ["", "### Everything else", "", f"{OTHER_OUTPUT} {GREETING_OUTPUT} A site can say that:", ""]
lines += [f"- {code.value}" for code in RefusalCode]

page = Path(__file__).with_name("data-protection.md")
written = page.read_text(encoding="utf-8").partition(MARK)[0]
page.write_text(written + MARK + "\n".join(lines) + "\n", encoding="utf-8", newline="\n")
