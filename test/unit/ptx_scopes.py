"""One GPU hides a wrong scope, so this reads the kernels' PTX and their sources."""

import re
import sys
from pathlib import Path

ptx = Path(sys.argv[1]).read_text()
accesses = set(re.findall(r"^\s*(?:@\S+\s+)?((?:ld|st|atom|red|fence|membar)\.[\w.:]+)", ptx, re.M))
shared_with_others = {a for a in accesses if not re.search(r"\.(param|const)\b", a)}

# The control block is the one thing at GPU scope, and holds only 64-bit words.
control = {
    "ld.relaxed.gpu.global.u64",
    "st.relaxed.gpu.global.u64",
    "atom.acq_rel.gpu.global.add.u64",
}
for access in shared_with_others - control - {"ld.global.nc.u64"}:  # that one reads layout tables
    assert re.match(r"(ld|st)\.(relaxed|acquire|release)\.sys\.global\.", access), access

for name, needed in {
    "gpucoll_steps_simple": ["ld.acquire.sys.global.u64", "st.release.sys.global.u64"],
    "gpucoll_barrier": ["ld.acquire.sys.global.u64", "st.release.sys.global.u64"],
    "gpucoll_steps_ll": ["ld.relaxed.sys.global.v2.u64", "st.relaxed.sys.global.v2.u64"],
    "gpucoll_packets": ["ld.relaxed.sys.global.v2.u64", "st.relaxed.sys.global.v2.u64"],
    "gpucoll_move": ["st.release.sys.global.u32"],
    "gpucoll_repack": ["st.release.sys.global.u32"],
    "gpucoll_short_move": ["st.release.sys.global.u32"],
}.items():
    body = ptx.split(f".entry {name}(")[1].split(".entry ")[0]
    for instruction in needed:
        assert instruction in body, (name, instruction)

for source in (Path(__file__).parents[2] / "kernels").glob("*.cuh"):
    text = source.read_text()
    assert source.name == "device.cuh" or not re.search(
        r"\basm\b|__threadfence|atomic[A-Z]", text
    ), source
    assert (
        source.name in ("device.cuh", "frame.cuh", "steps.cuh", "barrier.cuh")
        or "_control(" not in text
    ), source
