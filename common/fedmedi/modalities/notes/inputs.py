"""Notes as the encoder takes them: [stays, entries, 2 + content], with the latest entry last.

An entry is its time, its weight, and a note's vector. For an encoder that is tuned it is a chunk's
tokens instead, whose weight is its share of the note. Padding has no weight.
"""

import hashlib
import logging

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel

from fedmedi.arrays import Array, in_runs, objects, places_within, starts
from fedmedi.cache import Cache
from fedmedi.config.records import Notes
from fedmedi.modalities.base import Fetch
from fedmedi.modalities.notes.language import Language, chunk_shares, chunk_vectors
from fedmedi.modalities.notes.reader import Chart
from fedmedi.training.device import Device

logger = logging.getLogger(__name__)

_TEXTS_AT_ONCE = 1024


class Scaling(BaseModel):
    """An encoder's vectors differ little beside what they all share, which slows learning."""

    encoder: str = ""
    """The start of the hash of the files that the sites used."""
    mean: list[float] = [0.0]
    sd: list[float] = [1.0]


def fetcher(notes: Notes, stays: Array, window: int, scaling: Scaling) -> Fetch:
    chart, owners = Chart.joined(stays, window)
    text_of, texts = pd.factorize(chart.texts)
    hours, weights = chart.hours.clip(min=0), np.ones(len(owners))
    if notes.tuning_rounds and len(texts):
        content, sources = Language.find(notes).chunks(texts.tolist())
        sizes = np.bincount(sources)
        owners, hours = owners.repeat(sizes[text_of]), hours.repeat(sizes[text_of])
        text_of = in_runs(starts(sizes)[text_of], sizes[text_of])
        weights = chunk_shares(content, sources)[text_of]
    else:
        mean, sd = np.array([scaling.mean, scaling.sd], dtype=np.float32)
        content = (vectors(notes, texts.tolist()) - mean) / sd
    counts = np.bincount(owners, minlength=len(stays))
    firsts = starts(counts)

    def fetch(keys: Array, random: np.random.Generator | None) -> Array:
        own, most = counts[keys], counts[keys].max(initial=1)
        chosen = in_runs(firsts[keys], own)
        batch = np.zeros((len(keys), most, 2 + content.shape[1]), dtype=np.float32)
        batch[np.arange(len(keys)).repeat(own), (most - own).repeat(own) + places_within(own)] = (
            np.column_stack([hours[chosen], weights[chosen], content[text_of[chosen]]])
        )
        return batch

    return fetch


def vectors(notes: Notes, texts: list[str]) -> Array:
    """[texts, width], from the frozen encoder. Each is worked out once on a machine."""
    if len(distinct := list(dict.fromkeys(texts))) < len(texts):
        return np.asarray(vectors(notes, distinct)[pd.factorize(objects(texts))[0]])
    found = np.zeros((len(texts), notes.width), dtype=np.float16)
    if not texts:
        return found
    language = Language.find(notes)
    cache = Cache.named(f"notes-1-{language.digest.hex()[:16]}-{notes.tokens}")
    keys, lacking = [hashlib.sha256(text.encode()).hexdigest() for text in texts], []
    for place, key in enumerate(keys):
        if (known := cache.get(key)) is None or known.shape != (notes.width,):
            lacking.append(place)
        else:
            found[place] = known
    device = Device.for_backbone()
    network = language.network().to(device.kind).eval() if lacking else None
    for start in range(0, len(lacking), _TEXTS_AT_ONCE):
        places = np.array(lacking[start : start + _TEXTS_AT_ONCE])
        ids, sources = language.chunks([texts[own] for own in places])
        with torch.no_grad(), device.autocast():
            each = chunk_vectors(network, torch.from_numpy(ids).to(device.kind)).cpu().numpy()
        weighted = each * chunk_shares(ids, sources)[:, None]
        found[places] = np.add.reduceat(weighted, starts(np.bincount(sources)))
        for place in places:
            cache.put(keys[place], found[place])
        progress = (start + len(places), len(lacking))
        logger.info("Text encoder: %d of %d notes", *progress, extra={"progress": progress})
    return found
