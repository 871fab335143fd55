"""Small files that between them set every note of docs/format-source.md, and leave each at its default.

Each entry gives a file's bytes, and any side files' by their paths from it.
"""

import datetime
import io

import laspy
import numpy as np
from laspy.vlrs.vlrlist import VLRList

POINTS = np.array([[1.5, -2, 3, 0.25], [4, 5.25, -6, 0.5], [7, 8, 9.75, 0], [-1, 0, 2, 0.75]], "<f4")
XYZ, LABELS = POINTS[:, :3], np.array([1, 40, 40, 70000], "<u4")


def ply(encoding, kind, names, rows, comments=b""):
    properties = b"".join(b"property %s %s\n" % (kind, name) for name in names.split())
    return b"ply\nformat %s 1.0\n%selement vertex 4\n%send_header\n%s" % (
        encoding,
        comments,
        properties,
        rows,
    )


def pcd(
    fields,
    rows,
    start=b"# .PCD v0.7 - Point Cloud Data file format\nVERSION 0.7\n",
    shape=b"WIDTH 4\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\n",
    encoding=b"binary",
):
    """`fields` are like `x,4,F,1`."""
    columns = zip(
        *(field.split(b",") for field in [b"x,4,F,1", b"y,4,F,1", b"z,4,F,1", *fields]), strict=True
    )
    keys = zip((b"FIELDS", b"SIZE", b"TYPE", b"COUNT"), columns, strict=True)
    lines = b"".join(b" ".join([key, *words]) + b"\n" for key, words in keys)
    return start + lines + shape + b"POINTS 4\nDATA %s\n" % encoding + rows


def after_positions(tail):
    return b"".join(row.tobytes() + tail for row in XYZ)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def las(version, point_format):
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = [0.01, 0.01, 0.001], [5e5, 4e6, 0]
    header.creation_date, header.generating_software = datetime.date(2020, 2, 3), "golden"
    header.add_extra_dim(laspy.ExtraBytesParams("height", "i2", "above ground"))
    header.vlrs.append(laspy.VLR("owner", 7, "a note", b"\1\2\0"))
    header.extra_header_bytes, header.extra_vlr_bytes = b"tail", b"\xdd\xcc"
    data = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(4, header=header))
    data.xyz, data.height, data.gps_time = XYZ + header.offsets, [3, -1, 0, 9], [0.5, 1.5, 2.5, 3.5]
    data.return_number[:], data.number_of_returns[:] = [1, 2, 1, 1], [2, 2, 1, 1]
    if version == "1.4":
        data.evlrs = VLRList([laspy.VLR("owner", 8, "after", b"tail")])
    data.write(file := io.BytesIO())
    return file.getvalue()


ASCII_ROWS = b"1.5 -2 3\n4 5.25 -6\n7 8 9.75\n-1 0 2\n"
TEXT_ROWS = b"1.5 -2.0 3.0\n4.0 5.25 -6.0\n7.0 8.0 9.75\n"

# The names with which a file is read, if it needs any.
COLUMNS = {"named.npy": ["t", *"xyz"], "named.bin": [*"xyz", "t"], "named.txt": [*"yxz"]}

SOURCES = {
    "plain.ply": ply(b"binary_little_endian", b"float", b"x y z", XYZ.tobytes()),
    "big.ply": ply(
        b"binary_big_endian",
        b"float32",
        b"X Y Z",
        XYZ.astype(">f4").tobytes(),
        b"comment h\xc3\xb6he, h\xf6he\nobj_info made up\n",
    ),
    "ascii.ply": ply(b"ascii", b"float", b"x y z", ASCII_ROWS),
    "plain.pcd": pcd([], XYZ.tobytes()),
    "ascii.pcd": pcd(
        [], ASCII_ROWS, b"# made up\nVERSION .7\n", b"WIDTH 2\nHEIGHT 2\nVIEWPOINT 1 2 3 0 1 0 0\n", b"ascii"
    ),
    "packed.pcd": pcd([b"rgb,4,U,1", b"pair,2,I,2"], after_positions(b"\1\2\3\xff\4\0\5\0")),
    "channels.pcd": pcd(
        [b"r,1,U,1", b"g,1,U,1", b"b,1,U,1"], after_positions(b"\1\2\3"), shape=b"WIDTH 4\nHEIGHT 1\n"
    ),
    "plain.bin": (POINTS.tobytes(), {"../labels/plain.label": LABELS.tobytes()}),
    "beside.bin": (POINTS.tobytes(), {"beside.label": LABELS.tobytes()}),
    "plain.txt": (TEXT_ROWS, {"plain.labels": b"1\n0\n7\n"}),
    "marked.txt": b"//X\tY\tZ\tlabel\n1.500\t2.0\t3.0\t4\n5.250\t6.0\t7.5\t8\n# the end\n",
    "sheet.csv": b"A survey\r\nEasting;Northing;Elevation\r\n1,50;2,25;3,0\r\n4,00;5,75;6,5",
    "scans.pts": b"2\n" + TEXT_ROWS[:27] + b"1\n" + TEXT_ROWS[27:],
    "plain.npy": npy(POINTS),
    "structured.npy": npy(np.rec.fromarrays(XYZ.T, names="X,Y,Z").view(np.ndarray)),
    "camera.ply": ply(b"ascii", b"float", b"x y z", ASCII_ROWS + b"0.5 2\n").replace(
        b"end_header", b"element camera 1\nproperty float focal\nproperty int lens\nend_header"
    ),
    "sideways.npy": npy(np.tile(XYZ.T, 5).copy()),
    "named.npy": npy(POINTS),
    "named.bin": POINTS.tobytes(),
    "named.txt": TEXT_ROWS,
    "old.las": las("1.2", 1),
    "new.las": las("1.4", 6),
    "old-widest.las": las("1.3", 5),
    "new-widest.las": las("1.4", 10),
}
