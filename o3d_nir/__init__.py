"""Point cloud compression with small overfitted networks."""

from o3d_nir import extras  # noqa: F401 (it must come before torch)
from o3d_nir.api import (
    compare,
    decode,
    decode_file,
    decode_folder,
    encode,
    encode_file,
    encode_folder,
    info,
    open_dataset,
    preview,
    read,
    register,
    train,
    verify,
    write,
)
from o3d_nir.cloud import Cloud
from o3d_nir.errors import InputError, NirError, StreamError, UsageError

__all__ = [
    "Cloud",
    "InputError",
    "NirError",
    "StreamError",
    "UsageError",
    "compare",
    "decode",
    "decode_file",
    "decode_folder",
    "encode",
    "encode_file",
    "encode_folder",
    "info",
    "open_dataset",
    "preview",
    "read",
    "register",
    "train",
    "verify",
    "write",
]
