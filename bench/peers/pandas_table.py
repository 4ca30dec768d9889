"""Writes how long pandas takes to make an array of a table's numbers. Usage: pandas_table.py TABLE RESULT"""

import sys
import time
from pathlib import Path

import pandas

start = time.perf_counter()
pandas.read_csv(sys.argv[1], usecols=["id", *"abcdefg"]).to_numpy("float32")
Path(sys.argv[2]).write_text(str(time.perf_counter() - start))
