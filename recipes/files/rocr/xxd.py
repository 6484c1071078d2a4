#!/usr/bin/env python3
"""`xxd -i FILE`, with which ROCr embeds GPU code. conda-forge has xxd only inside vim."""

import re
import sys
from pathlib import Path

if len(sys.argv) != 3 or sys.argv[1] != "-i":
    sys.exit("this xxd supports only `xxd -i FILE`")

name = re.sub(r"\W", "_", sys.argv[2])
data = Path(sys.argv[2]).read_bytes()
print(f"unsigned char {name}[] = {{")
for start in range(0, len(data), 32):
    print(",".join(map(str, data[start : start + 32])), end=",\n")
print(f"}};\nunsigned int {name}_len = {len(data)};")
