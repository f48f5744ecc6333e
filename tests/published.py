"""Reading the reports that are committed."""

_KEYS = ("documents", "value", "low", "high", "change", "change_low", "change_high")


def figures(rows):
    """Every number in the rows of a leaderboard.json, by model, variant, task, metric and key."""
    return {
        (row["model"], row["variant"], cell["task"], cell["metric"], key): cell[key]
        for row in rows
        for cell in row["results"]
        for key in _KEYS
    }
