"""The pretrained text encoder: its files, its chunks, and the vector of a chunk."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from fedmedi.arrays import Array
from fedmedi.config.records import Notes
from fedmedi.errors import InputError
from fedmedi.pretrained import from_hub

OVERRIDE = "FEDMEDI_TEXT_ENCODER"
CONFIG = "config.json"
WEIGHTS = ("model.safetensors", "pytorch_model.bin")
"""transformers reads the second as tensors alone, so neither can hold code."""
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt")
_TOKENISER = (*VOCABULARIES, "tokenizer_config.json", "special_tokens_map.json")
TOKENS_AT_ONCE = 4096
PADDING = -1


@dataclass(frozen=True)
class Language:
    folder: Path
    width: int
    tokens: int

    @classmethod
    def find(cls, notes: Notes) -> "Language":
        return _find(os.environ.get(OVERRIDE) or notes.encoder, notes.width, notes.tokens)

    @cached_property
    def digest(self) -> bytes:
        hasher = hashlib.sha256()
        for name in (_first(self.folder, WEIGHTS), _first(self.folder, VOCABULARIES)):
            with (self.folder / name).open("rb") as file:
                hasher.update(hashlib.file_digest(file, "sha256").digest())
        return hasher.digest()

    def chunks(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """[chunks, tokens] of ids, and the text that each is from. No word is left out."""
        found = self._tokeniser(
            list(texts),
            max_length=self.tokens,
            truncation=True,
            return_overflowing_tokens=True,
            split_special_tokens=True,
        )
        ids = np.full((len(found["input_ids"]), self.tokens), PADDING, dtype=np.int32)
        for row, own in zip(ids, found["input_ids"], strict=True):
            row[: len(own)] = own
        return ids, np.array(found["overflow_to_sample_mapping"], dtype=int)

    def network(self, pretrained: bool = True) -> Any:
        transformers = _transformers()
        try:
            config = transformers.AutoConfig.from_pretrained(self.folder)
            if config.hidden_size != self.width:
                raise InputError(
                    f"{self.folder}: makes vectors of {config.hidden_size}. "
                    f"Set width = {config.hidden_size} under [notes]."
                )
            if not pretrained:
                return transformers.AutoModel.from_config(config, dtype=torch.float32)
            return transformers.AutoModel.from_pretrained(self.folder, dtype=torch.float32)
        except InputError:
            raise
        except Exception as error:  # Each file's reader has its own kinds.
            raise self._unusable(error) from None

    @cached_property
    def _tokeniser(self) -> Any:
        transformers = _transformers()
        try:
            found = transformers.AutoTokenizer.from_pretrained(self.folder)
            config = transformers.AutoConfig.from_pretrained(self.folder)
        except Exception as error:  # Each file's reader has its own kinds.
            raise self._unusable(error) from None
        most = min(found.model_max_length, getattr(config, "max_position_embeddings", self.tokens))
        if self.tokens > most:
            raise InputError(
                f"{self.folder}: reads {most} tokens at most. Set tokens = {most} under [notes]."
            )
        return found

    def _unusable(self, error: Exception) -> InputError:
        return InputError(
            f"{self.folder}: is no text encoder that can be read ({type(error).__name__}). "
            "Copy it again, or choose one like BERT."
        )


def chunk_vectors(network: Any, ids: Tensor) -> Tensor:
    """[chunks, width]: the mean over a chunk's tokens, standardised."""
    lengths, order = (ids != PADDING).sum(dim=1).sort(descending=True, stable=True)
    found, done = [], 0
    while done < len(ids):
        longest = int(lengths[done])
        own = ids[order[done : done + max(1, TOKENS_AT_ONCE // longest)], :longest].long()
        is_real, done = own != PADDING, done + len(own)
        filled = own.where(is_real, network.config.pad_token_id or 0)
        states = network(input_ids=filled, attention_mask=is_real.long()).last_hidden_state
        found.append((states.float() * is_real[..., None]).sum(1) / is_real.sum(1, keepdim=True))
    return layer_norm(torch.cat(found), found[0].shape[1:])[order.argsort()]


def chunk_shares(ids: Array, sources: Array) -> Array:
    """Each chunk's share of its text's tokens."""
    lengths = (ids != PADDING).sum(axis=1)
    return np.asarray(lengths / np.bincount(sources, lengths)[sources])


def _transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@cache
def _find(name: str, width: int, tokens: int) -> Language:
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _from_hub(name)
    for choices in ([CONFIG], WEIGHTS, VOCABULARIES):
        _first(folder, choices)
    return Language(folder, width, tokens)


def _first(folder: Path, names: Sequence[str]) -> str:
    if found := [name for name in names if (folder / name).is_file()]:
        return found[0]
    raise InputError(f"{folder}: has no {names[0]}. Copy all of the text encoder's files.")


def _from_hub(name: str) -> Path:
    with suppress(Exception):  # The hub's client raises many kinds.
        for weights in WEIGHTS:
            if ((folder := from_hub(name, [CONFIG, weights], _TOKENISER)) / weights).is_file():
                return folder
    raise InputError(
        f"The text encoder {name!r} is no folder, and cannot be downloaded. Check the name, or "
        f"put its files in a folder and set {OVERRIDE} to that."
    )
