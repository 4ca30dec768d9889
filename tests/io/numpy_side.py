"""NumPy's half of arrays_test.cpp. Usage: numpy_side.py write|check FOLDER"""

import sys
from pathlib import Path

import numpy as np

CODES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def array(code):
    values = np.arange(24).reshape(2, 3, 4) * 5
    return (values + 1j * (values + 1) if code.startswith("c") else values).astype(code)


def write(folder):
    arrays = {}
    for code in CODES:
        for order in "CF":
            for name, byte_order in (("little", "<"), ("big", ">")):
                arrays[f"{code}-{order}-{name}"] = array(code).astype(byte_order + code, order=order)
    for name, value in arrays.items():
        np.save(folder / name, value)
    np.savez(folder / "plain", **arrays)
    np.savez_compressed(folder / "compressed", **arrays)
    np.savez_compressed(folder / "zeros", x=np.zeros(5_000_000))
    np.savez(folder / "mixed", x=array("f4"), names=np.array(["a", "b"]))
    np.save(folder / "scalar", np.float64(2.5))
    np.save(folder / "empty", np.zeros((0, 3), "f4"))
    np.save(folder / "objects", np.array([{}, 1], dtype=object))
    np.save(folder / "records", np.zeros(2, [("a", "f4")]))
    np.save(folder / "long", np.zeros(2, np.longdouble))
    for version in (2, 3):
        with open(folder / f"version{version}.npy", "wb") as file:
            np.lib.format.write_array(file, array("f4"), (version, 0))


def check(folder):
    for code in CODES:
        found = np.load(folder / f"ours-{code}.npy")
        assert found.dtype == np.dtype(code) and np.array_equal(found, array(code).T), code
    assert np.load(folder / "ours-scalar.npy").shape == ()
    assert np.load(folder / "ours-row.npy").tolist() == [0, 1, 2]


{"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
