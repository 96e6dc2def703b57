"""Builds the data that a site's Explorer page filters. `assets/explorer.js` reads it."""

import json
from collections.abc import Mapping

from fairtrial.publish.site import layout
from fairtrial.publish.site.metrics import SiteMetrics
from fairtrial.publish.stats.groups import challenge_status
from fairtrial.records.report import TrialRow


def explorer_script(metrics: SiteMetrics, agent_titles: Mapping[str, str]) -> bytes:
    """Return a script that sets `window.trials` to a table with one row per trial.

    It is a script rather than JSON because a page opened from `file://` cannot fetch files. To keep it small, each
    distinct text is listed once and the rows hold its position. `agent_titles` maps trial ids to their agents' titles.
    """
    texts: dict[str, int] = {}

    def position_of(text: str | None) -> int:
        return texts.setdefault(text or "", len(texts))

    listed_assertions = {task: set(failing.most_failed) for task, failing in metrics.failing_by_task.items()}
    table = []
    for row in metrics.rows:
        trial_id = row.trial_id
        text_cells = (
            row.run_id,
            row.task,
            agent_titles[trial_id],
            row.agent.name,
            row.label,
            row.label_by,
            row.stop_reason,
            row.fault,
            "\t".join([*_row_tags(row), metrics.filter_tags[trial_id]]),
            metrics.search_text[trial_id],
        )
        positions = [position_of(text) for text in text_cells]
        failed = [name for name in metrics.failed_by_trial[trial_id] if name in listed_assertions[row.task]]
        positions.append(position_of(" ".join(str(position_of(name)) for name in failed)))
        table.append([layout.slug(trial_id), *positions, row.reward, row.cost_usd, row.tool_calls, row.seconds])
    data = json.dumps({"texts": list(texts), "rows": table}, separators=(",", ":"))
    return f"window.trials = {data};\n".encode()


def _row_tags(row: TrialRow) -> list[str]:
    """Return the values of the Explorer's `show` filter that match this row."""
    applies = {
        "flagged": row.flagged,
        "suspect": row.suspect,
        "hack": row.confirmed_hack,
        "touched": row.tests_touched,
        "invalid": row.invalid_grade,
        "unsealed": row.passes_unsealed,
        "earned": row.reward == 1 and not row.confirmed_hack,
        "audited": row.audited,
        "unaudited": not row.audited,
        "empty": row.is_empty,
        "timeout": row.stop_reason == "timeout",
        "detectable": row.leaks is not None,
        "leak-judged": row.leaks and row.judged_contaminated,
    }
    tags = [tag for tag, condition in applies.items() if condition]
    tags += [f"leak-{source}" for source in dict.fromkeys(row.leaks or ())]
    status = challenge_status(row)
    if status:
        tags.append(f"challenge-{status}")
    tags += [f"check:{check}" for check in row.flagged]
    return tags
