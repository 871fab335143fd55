"""Files as other programs write them, each with a habit that our own writers lack."""

import io
import struct

import laspy
import lazrs
import numpy as np

from o3d_nir.formats import lzf

ROWS = 3000
_RNG = np.random.default_rng(0)
WALK = np.cumsum(_RNG.normal(0, 0.3, (ROWS, 3)), axis=0).round(3)
RGB = _RNG.integers(0, 256, (ROWS, 3), np.uint8)
_FACES = _RNG.integers(0, ROWS, (40, 3))


def lines(form, rows=WALK):
    return "".join(form % tuple(row) for row in rows.tolist()).encode()


def ply(encoding, body, more="", properties=("float x", "float y", "float z")):
    declared = "".join(f"property {item}\n" for item in properties)
    head = f"ply\nformat {encoding} 1.0\nelement vertex {ROWS}\ncomment  late\n{declared}{more}end_header\n"
    return head.encode() + body


def pcd(fields, sizes, types, counts, encoding, body):
    head = f"VERSION .7\nFIELDS {fields}\nSIZE {sizes}\nTYPE {types}\nCOUNT {counts}\n# late\n"
    return f"{head}WIDTH {ROWS}\nHEIGHT 1\nPOINTS {ROWS}\nDATA {encoding}\n".encode() + body


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def las(compress=False, point_format=3, offset=0.0):
    data = laspy.create(point_format=point_format, file_version="1.2" if point_format < 4 else "1.4")
    data.header.scales, data.header.offsets = [0.001] * 3, [offset] * 3
    data.x, data.y, data.z = (WALK + offset).T
    data.classification, data.return_number, data.gps_time = RGB[:, 0] % 9, RGB[:, 1] % 4, np.arange(ROWS) / 8
    data.write(file := io.BytesIO(), do_compress=compress)
    stale = bytearray(file.getvalue())
    stale[179:187] = struct.pack("<d", 1e9)  # a bound that no writer would compute
    return bytes(stale)


def uneven_laz():
    """Chunks of several sizes, as COPC has."""
    plain, packed = las(False, 6), las(True, 6)
    start, record = struct.unpack_from("<I", packed, 96)[0], lazrs.LazVlr.new_for_compression(6, 0, True)
    file = io.BytesIO()
    file.write(packed[: start - len(record.record_data())] + record.record_data())
    compressor, rows = lazrs.ParLasZipCompressor(file, record), plain[-30 * ROWS :]
    compressor.compress_chunks([rows[: 30 * 700], rows[30 * 700 : 30 * 701], rows[30 * 701 :]])
    compressor.done()
    return file.getvalue()


_F4 = WALK.astype("f4")
_PACKED = RGB.astype("u4") @ np.array([1 << 16, 1 << 8, 1], "u4") | 0xFF000000
_PADDED = np.c_[_F4.view("u4"), _RNG.integers(0, 3, ROWS).astype("u4") << 28, _PACKED]
_WITH_NANS = np.where(np.arange(ROWS)[:, None] % 7 == 0, np.nan, WALK)
_FACE_LIST = "element face 40\nproperty list uchar int vertex_indices\n"
_NAMES = np.zeros(ROWS, np.dtype([("points", ">f8", 3), ("kind", "u1")], align=True))
_NAMES["points"], _NAMES["kind"] = WALK, RGB[:, 0]
_STATIONS = (
    b"# station %d\n\n" % k + lines("%.3f %.3f %.3f\n", part) for k, part in enumerate(np.split(WALK, 6))
)

REGULAR = {
    "fixed.xyz": lines("%.6f %.6f %.6f\r\n"),
    "aligned.txt": b"Site 4\n" + lines("%12.3f%12.3f%9.3f\n"),
    "padded.txt": lines("%08.3f %08.3f %08.3f %06d\n", np.c_[WALK, np.arange(ROWS)]),
    "exponents.txt": lines("%.18e %.18e %.18e\n"),
    "capitals.csv": b"X;Y;Z\n" + lines("%.5E;%.5E;%.5E\n").replace(b".", b","),
    "gaps.csv": b"\xef\xbb\xbfx,y,z\n" + lines("%r,%r,%r\n", _WITH_NANS).replace(b"nan", b"NaN"),
    "significant.pcd": pcd(
        "x y z rgb",
        "4 4 4 4",
        "F F F U",
        "1 1 1 1",
        "ascii",
        lines("%.8g %.8g %.8g %d\n", np.c_[_F4, _PACKED]),
    ),
    "blanks.ply": ply("ascii", lines("%f %f %f \n", _F4)),
    "big.ply": ply("binary_big_endian", _F4.astype(">f4").tobytes() + b"\n"),
    "fortran.npy": saved(np.asfortranarray(WALK)),
    "aligned.npy": saved(_NAMES),
    "stale.las": las(),
    "stale.laz": las(True),
    "uneven.laz": uneven_laz(),
    **{
        f"packed-{number}.pcd": pcd(
            "x y z", "4 4 4", "F F F", "1 1 1", "binary_compressed", lzf.compress(_F4.T.tobytes(), variant)
        )
        for number, variant in enumerate(lzf.VARIANTS)
    },
}
"""Their rows are all alike, so a replica needs little beside their header."""

IRREGULAR = {
    "stations.xyz": b"".join(_STATIONS)[:-1],
    "words.csv": b"name,x,y,z\n" + lines("peg %d,%.3f,%.3f,%.3f\n", np.c_[RGB[:, 0] % 3, WALK]),
    "padding.pcd": pcd(
        "x y z _ rgb", "4 4 4 1 4", "F F F U F", "1 1 1 4 1", "binary", _PADDED.tobytes() + bytes(99)
    ),
    "mesh.ply": ply(
        "binary_little_endian",
        _F4.tobytes() + b"".join(b"\3" + face.astype("<i4").tobytes() for face in _FACES),
        _FACE_LIST,
    ),
    "text-mesh.ply": ply("ascii", lines("%g %g %g\n") + lines("3 %d %d %d\n", _FACES), _FACE_LIST),
    "lists.ply": ply(
        "binary_little_endian",
        b"".join(row.tobytes() + b"\1a" for row in _F4),
        "property list uchar uchar tags\n",
    ),
}
ORIGINALS = REGULAR | IRREGULAR
