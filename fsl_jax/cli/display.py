"""Results as the commands print them."""

from typing import Any


def format_results(results: dict[str, Any]) -> str:
    data = results["data"]
    seen = data["classes_seen_in_training"]
    kind = " (synthetic)" if data["synthetic"] else ""
    lines = [
        f"Accuracy on {data['classes']} {'' if seen else 'unseen '}{data['split']} classes of "
        f"{data['name']}{kind}, after {results['model']['step']} steps, "
        f"over {results['protocol']['episodes']} episodes:"
    ]
    for place, row in enumerate(results["scores"]):
        score = _percent(row)
        if "untrained" in results:
            score = f"{_percent(results['untrained'][place])} before training, {score} after"
        lines.append(f"  {row['ways']}-way {row['shots']}-shot  {score}")
    if seen:
        lines.append(f"Not a few-shot score: the model was trained on {seen} of these classes.")
    if not data["complete"]:
        lines.append(
            f"Not comparable with published scores: this copy of {data['name']} lacks images."
        )
    return "\n".join(lines)


def _percent(row: dict[str, Any]) -> str:
    interval = "" if row["ci95"] is None else f" ± {row['ci95']:.2f}"
    return f"{row['accuracy']:.2f}%{interval}"
