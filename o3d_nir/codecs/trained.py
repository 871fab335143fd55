"""Weights that a user trained, which encoders start from, and the checkpoint that stores them."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np

from o3d_nir.bitstream.boxes import ModelId, Task
from o3d_nir.codecs.registry import check_known, find_decoder
from o3d_nir.entropy.weights import Weights
from o3d_nir.errors import InputError, StreamError
from o3d_nir.files import PathLike, atomic_output, reporting

_KEY, _FIELDS = "o3d-nir codec", "fields"


class _Metadata(msgspec.Struct):
    version: Literal[1]
    epochs: Annotated[int, msgspec.Meta(ge=0)]
    divisors: dict[str, Annotated[int, msgspec.Meta(ge=1, le=1 << 20)]]
    fields: tuple[str, int] | None


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """`weights` has a correction by its prior's name, and a coordinate network by its model's.

    `fields` is the scan coder's model and shared bytes. The weights in `binding` are used even where they do
    not pay. `on_fit` is given the name and the module of a coordinate network that is about to be fitted.
    """

    weights: Mapping[str, Weights] = field(default_factory=dict)
    fields: tuple[ModelId, bytes] | None = None
    epochs: int = 0
    binding: frozenset[str] = frozenset()
    on_fit: Callable[[str, Any], None] | None = None

    def __repr__(self) -> str:
        return f"Trained({self.digest})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.weights, self.fields, self.epochs, self.binding)

    @cached_property
    def digest(self) -> str:
        """Stands for it among a stream's settings."""
        digest = hashlib.sha256(repr((self.fields, sorted(self.binding))).encode())
        for name, weights in sorted(self.weights.items()):
            digest.update(
                f"{name}/{weights.divisor}".encode()
                + b"".join(level.astype("<i8").tobytes() for level in weights.levels)
            )
        return digest.hexdigest()[:24]

    @cached_property
    def field_parameters(self) -> Any:
        if not self.fields:
            return None
        check_known(Task.FIELDS, *self.fields)
        return find_decoder(Task.FIELDS, self.fields[0])(self.fields[1])

    def save(self, path: PathLike) -> None:
        from safetensors.numpy import save

        tensors = {
            f"{name}/{number}": level.astype(np.int32)
            for name, weights in self.weights.items()
            for number, level in enumerate(weights.levels)
        }
        tensors |= {_FIELDS: np.frombuffer(self.fields[1], np.uint8)} if self.fields else {}
        divisors = {name: weights.divisor for name, weights in sorted(self.weights.items())}
        metadata = {
            "version": 1,
            "epochs": self.epochs,
            "divisors": divisors,
            "fields": self.fields and self.fields[0],
        }
        with atomic_output(path, force=True) as file:
            file.write(save(tensors, {_KEY: json.dumps(metadata)}))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        from safetensors import SafetensorError, safe_open

        with reporting("read", path):
            Path(path).open("rb").close()
        try:
            with safe_open(path, "numpy") as file:
                metadata = msgspec.json.decode((file.metadata() or {})[_KEY], type=_Metadata)
                tensors = {key: file.get_tensor(key) for key in file.offset_keys()}
            weights = {
                name: Weights(
                    [
                        tensors[f"{name}/{n}"].astype(np.int64)
                        for n in range(sum(key.startswith(f"{name}/") for key in tensors))
                    ],
                    divisor,
                )
                for name, divisor in metadata.divisors.items()
            }
            trained = cls(
                weights,
                metadata.fields and (ModelId(*metadata.fields), tensors[_FIELDS].tobytes()),
                metadata.epochs,
            )
            trained.field_parameters  # noqa: B018 (so that damage shows now)
        except (SafetensorError, KeyError, TypeError, StreamError, msgspec.MsgspecError) as error:
            raise InputError(
                f"{path} is not a checkpoint that this release's `train` or run_train wrote"
            ) from error
        return trained
