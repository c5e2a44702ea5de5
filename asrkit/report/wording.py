"""The sentences and number formats that every rendering shares, and the advice on which system to use."""

from collections.abc import Sequence
from dataclasses import dataclass

from asrkit.report.results import BASE, CONDITIONS, Json, systems_by_name
from asrkit.scoring.wer import MIN_SPEAKERS, SIGNIFICANCE_LEVEL

SYNTHETIC_LABEL = "SYNTHETIC SPEECH"
SYNTHETIC_WARNING = f"{SYNTHETIC_LABEL}: these figures show that the tools work, and are no evidence about real speech."
_NOT_NEW_SPEAKERS = ("shared_audio", "shared_speakers", "unknown_speakers")


@dataclass(frozen=True)
class Verdict:
    """The advice for one condition."""

    condition: str
    meaning: str
    leader: Json
    headline: str
    strength: str  # "clear", "likely", "unclear" or "no-gain".
    reasons: list[str]


def rate_name(results: Json) -> str:
    """WER, or PER where phones are scored."""
    return "PER" if results["run"]["unit"] == "phone" else "WER"


def plural(count: int, noun: str) -> str:
    """`1 word` or `1,200 words`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_interval(interval: Sequence[float], sign: str = "") -> str:
    """`4.10 to 5.20`. A `sign` of `+` marks both ends."""
    return " to ".join(f"{end:{sign}z.2f}" for end in interval)


def format_p(p_value: float) -> str:
    """Three decimals, or a bound."""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def title(results: Json) -> str:
    """The name of the report."""
    return f"Results: {results['run'].get('recipe', 'asrkit')}"


def introduction(results: Json) -> str:
    """The corpus, and the size of the test set."""
    description = results["run"].get("description", "").rstrip(". ")
    corpus = f"Data: {description}. " if description else ""
    size = results["test_set"]
    speakers = f" from {plural(size['speakers'], 'speaker')}" if size["speakers"] else ""
    words = plural(size["words"], results["run"]["unit"])
    return f"{corpus}Tested on {words} in {plural(size['utterances'], 'utterance')}{speakers}."


def describe_resampling(results: Json) -> str:
    """What the intervals and tests can be trusted for."""
    seeds = results["run"].get("seeds", 1)
    retraining = f"Rates are means, and counts sums, over {seeds} training seeds, which intervals and tests allow for."
    if seeds == 1:
        retraining = "They do not allow for retraining; --seeds does."
    if results["test_set"]["resampling_unit"] != "speaker":
        scope = (
            f"With under {MIN_SPEAKERS} known speakers, intervals and tests resample utterances: they hold for these "
            "speakers only."
        )
    elif any(caveat["kind"] in _NOT_NEW_SPEAKERS for caveat in results["caveats"]):
        scope = "Intervals and tests resample the test's speakers, and say nothing of others."
    else:
        scope = "Intervals and tests resample speakers, so they allow for new speakers."
    return f"{scope} {retraining}"


def caveats(results: Json) -> list[str]:
    """What every rendering says before any figure."""
    return [f"CAUTION: {caveat['message']}" for caveat in results["caveats"]]


def verdicts(results: Json) -> list[Verdict]:
    """Which system to use under each condition, and how sure that is."""
    systems = systems_by_name(results)
    found = []
    for entry in results["leaders"]:
        name, condition = entry["name"], entry["condition"]
        group = [row for row in systems.values() if row["condition"] == condition]
        chances = sum(row["name"] != entry["rival"] for row in group)
        if name == BASE and entry["rival"] == entry["runner_up"]:
            chances = 1  # The baseline was not picked out for its luck.
        strength, headline = _judge(entry, chances)
        reasons = [
            _describe_test(_role(entry, other), systems[other], test, rate_name(results))
            for other, test in entry["versus"].items()
        ]
        if strength in ("clear", "likely") and (close := _close_runner_up(entry)):
            headline += f' "{close}" may be as good.'
        if strength == "likely":
            reasons.append(f"With {chances} systems tried, one could lead by this much through luck alone.")
        if len(group) > 1 and name != BASE:
            reasons.append(f"As the lowest of {len(group)} test results, this figure is a little optimistic.")
        reasons += _development_choice(name, group)
        found.append(Verdict(condition, CONDITIONS[condition], systems[name], headline, strength, reasons))
    return found


def _judge(entry: Json, chances: int) -> tuple[str, str]:
    """Weigh a leader against its rival. A clear gain must survive Bonferroni's correction for `chances` tries."""
    name, rival = entry["name"], entry["rival"]
    if rival is None:
        return "unclear", f'Only "{name}" was built for this condition.'
    test = entry["versus"][rival]
    if test["difference"] >= 0:
        if rival == entry["runner_up"]:
            return "no-gain", f'Use "{name}" or "{rival}": they make the same number of errors.'
        return "no-gain", f'Stay with "{rival}": nothing here beats it.'
    if test["p_value"] * chances < SIGNIFICANCE_LEVEL:
        return "clear", f'Use "{name}": its gain over "{rival}" is real.'
    if test["p_value"] < SIGNIFICANCE_LEVEL:
        return "likely", f'Use "{name}": it is probably better than "{rival}".'
    if name == BASE:
        return "no-gain", f'Use "{name}": nothing here beats it.'
    return "unclear", f'No clear winner: "{name}" has fewer errors than "{rival}", but that could be chance.'


def _close_runner_up(entry: Json) -> str | None:
    name = entry["runner_up"]
    return name if name and entry["versus"][name]["p_value"] >= SIGNIFICANCE_LEVEL else None


def _role(entry: Json, other: str) -> str:
    if other == entry["runner_up"]:
        return f'the runner-up, "{other}"'
    if other == BASE:
        return f'"{other}"'
    return f'"{other}", which needs less from the speaker'


def _describe_test(role: str, other: Json, test: Json, rate: str) -> str:
    opening = f"Against {role} ({other['wer']:.2f}% {rate})"
    if test["difference"] == 0:
        return f"{opening}: the same number of errors."
    side = "lower" if test["difference"] < 0 else "higher"
    reading = "unlikely to be chance" if test["p_value"] < SIGNIFICANCE_LEVEL else "which could be chance"
    p_value = f"p={format_p(test['p_value'])}".replace("=<", "<")
    return f"{opening}: {abs(test['difference']):.2f} points {side}, {reading} ({p_value})."


def _development_choice(leader: str, group: list[Json]) -> list[str]:
    """Development speakers give a choice that owes nothing to the test set."""
    rates = {row["name"]: row["dev_wer"] for row in group if row["dev_wer"] is not None}
    if leader not in rates or len(rates) < 2:
        return []
    choice = min(rates, key=rates.__getitem__)
    if rates[choice] == rates[leader]:
        return ["On development speakers too, no system here does better."]
    return [f'Development speakers favour "{choice}" ({rates[choice]:.2f}% against {rates[leader]:.2f}%).']
