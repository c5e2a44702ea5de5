"""Small annotation files, written as Praat and ELAN write them."""

from xml.sax.saxutils import escape, quoteattr

import numpy as np
import soundfile

RATE = 16000


def write_noise(path, seconds=10, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.05, (round(seconds * RATE), channels)), RATE)


def textgrid_text(tiers, seconds=10, short=False):
    """`tiers` maps a name to (text, start, end) intervals, or to (text, time) points."""
    rows = [("xmin = ", 0), ("xmax = ", seconds), ("tiers? ", "<exists>"), ("size = ", len(tiers)), ("item []:", "")]
    for number, (name, entries) in enumerate(tiers.items(), 1):
        is_points = len(entries[0]) == 2
        rows += [(f"item [{number}]:", ""), ("class = ", '"TextTier"' if is_points else '"IntervalTier"')]
        rows += [("name = ", quoted(name)), ("xmin = ", 0), ("xmax = ", seconds)]
        if is_points:
            rows.append(("points: size = ", len(entries)))
            for index, (text, time) in enumerate(entries, 1):
                rows += [(f"points [{index}]:", ""), ("number = ", time), ("mark = ", quoted(text))]
            continue
        edges = sorted({0, seconds, *(time for entry in entries for time in entry[1:])})
        texts = {start: text for text, start, _ in entries}
        rows.append(("intervals: size = ", len(edges) - 1))
        for index, start in enumerate(edges[:-1], 1):
            rows += [(f"intervals [{index}]:", ""), ("xmin = ", start), ("xmax = ", edges[index])]
            rows.append(("text = ", quoted(texts.get(start, ""))))
    lines = [str(value) for _, value in rows if value != ""] if short else [f"    {key}{value} " for key, value in rows]
    return 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + "\n".join(lines) + "\n"


def quoted(text):
    return '"' + text.replace('"', '""') + '"'


def write_textgrid(path, tiers, seconds=10):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textgrid_text(tiers, seconds), encoding="utf-8")


def elan_text(tiers, header=""):
    """`tiers` is (attributes, annotations). An annotation is (text, start ms, end ms), or (text, its parent's id)."""
    slots, body, count = "", "", 0
    for attributes, annotations in tiers:
        body += f"<TIER {' '.join(f'{key}={quoteattr(value)}' for key, value in attributes.items())}>"
        for text, *place in annotations:
            count += 1
            if len(place) == 1:
                kind, link = "REF", f'ANNOTATION_REF="{place[0]}"'
            else:
                kind, link = "ALIGNABLE", f'TIME_SLOT_REF1="ts{count}1" TIME_SLOT_REF2="ts{count}2"'
                slots += "".join(
                    f'<TIME_SLOT TIME_SLOT_ID="ts{count}{side}" TIME_VALUE="{ms}"/>' for side, ms in enumerate(place, 1)
                )
            body += f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="a{count}" {link}>'
            body += f"<ANNOTATION_VALUE>{escape(text)}</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>"
        body += "</TIER>"
    content = f"<HEADER>{header}</HEADER><TIME_ORDER>{slots}</TIME_ORDER>{body}"
    return f'<ANNOTATION_DOCUMENT VERSION="3.0">{content}</ANNOTATION_DOCUMENT>'
